"""The one place that reads users' files and writes ours.

    class Job(FileModel):
        version: int = 1  # the newest that this code reads; a newer file is refused
        name: str
        deadline_s: Duration | None = Field(None, alias="deadline")

    job = read_yaml(path).parse(Job)

Whatever is wrong with a file is an `InputError` that names the file, the line and the cause.
"""

from netfold.files.document import Document, parse_json, parse_yaml, read_json, read_yaml
from netfold.files.fields import Duration, FileModel, Fraction, Rate, Size, suggestion
from netfold.files.text import decode_text, read_text
from netfold.files.writing import write_file, write_json

__all__ = [
    "Document",
    "Duration",
    "FileModel",
    "Fraction",
    "Rate",
    "Size",
    "decode_text",
    "parse_json",
    "parse_yaml",
    "read_json",
    "read_text",
    "read_yaml",
    "suggestion",
    "write_file",
    "write_json",
]
