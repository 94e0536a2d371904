"""The one place that reads users' files and writes ours.

    class JobFile(FileModel):
        version: int = 1  # the newest that this code reads; a newer file is refused
        name: str
        deadline_s: Duration | None = Field(None, alias="deadline")

    job = read_yaml(path).parse(JobFile)

Whatever is wrong with a file is an `InputError` that names the file, the line and the cause.
"""

from netfold.files.csv_writing import write_csv
from netfold.files.document import (
    Document,
    is_json,
    parse_json,
    parse_json_or_yaml,
    parse_yaml,
    read_json,
    read_yaml,
)
from netfold.files.fields import (
    ANY_CASE,
    Duration,
    FileModel,
    ForeignModel,
    Fraction,
    Rate,
    Size,
    suggestion,
)
from netfold.files.forms import mentions_key, other_form
from netfold.files.text import read_text
from netfold.files.writing import require_folders, write_file, write_json

__all__ = [
    "ANY_CASE",
    "Document",
    "Duration",
    "FileModel",
    "ForeignModel",
    "Fraction",
    "Rate",
    "Size",
    "is_json",
    "mentions_key",
    "other_form",
    "parse_json",
    "parse_json_or_yaml",
    "parse_yaml",
    "read_json",
    "read_text",
    "read_yaml",
    "require_folders",
    "suggestion",
    "write_csv",
    "write_file",
    "write_json",
]
