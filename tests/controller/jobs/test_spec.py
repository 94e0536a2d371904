import json
import time
from pathlib import Path

import jsonschema
import pytest
import yaml

from netfold.errors import InputError
from netfold.jobs.spec import job_schema, load_job_spec

ROOT = Path(__file__).parents[3]
MINIMAL = "name: a\ncommand: python train.py\nworkers: 4\n"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)


@pytest.fixture
def read(tmp_path):
    def read(text, **given):
        (tmp_path / "job.yaml").write_text(text)
        return load_job_spec(tmp_path / "job.yaml", given)

    return read


def test_three_keys_are_enough_and_the_job_runs_beside_its_file(read, tmp_path):
    job = read(MINIMAL)
    assert (job.arguments, job.folder) == (["/bin/sh", "-c", "python train.py"], str(tmp_path))


def test_what_yaml_would_misread_stays_as_it_was_written(read):
    job = read(
        "name: no\ncommand: [true, 1.10, 010, 1:30]\nworkers: 010\n"
        "environment: {A: no, B: 1:30, C: 1e-3, D: 8, E: 0x10, F: ''}\n"
    )
    assert (job.name, job.command, job.workers) == ("no", ["true", "1.10", "010", "1:30"], 10)
    assert [job.environment[name] for name in "ABCDEF"] == ["no", "1:30", "1e-3", "8", "0x10", ""]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("dedline: 90m", "job.yaml:4: dedline: unknown key; did you mean 'deadline'?"),
        ("workers: 2", "job.yaml:4: 'workers' is given twice"),
        ("time_limit: 1:30", "job.yaml:4: time_limit: '1:30' is not a duration"),
        ("deadline: 1:30", "job.yaml:4: deadline: '1:30' is not a deadline"),
        ("deadline: 1900000000", "more than ten years"),
        ("deadline: 01/02/2030", "could be either way round"),
        ("deadline: 31 Jan 18:00", "is not a deadline"),
        ("deadline: 9999-12-31T23:59:59.999999Z", "out of the range of dates"),
        ("retries: no", "job.yaml:4: retries: expected a whole number"),
        ("environment:\n  A:", "job.yaml:5: environment.A: expected text, found nothing"),
        ("environment: {A B: 1}", "'A B' is not the name of a variable"),
        ("environment: {NETFOLD_STEPS: 9}", "use the key 'steps'"),
        ("min_slots: 9\nmax_slots: 8", "min_slots is 9, more than max_slots"),
        ("hosts: [a, b, a, a]", "must be consecutive"),
        ("hosts: [a]", "workers is 4, but 1 ranks have hosts"),
        ("version: 2", "newer than this netfold reads"),
        (f"environment: {{A: {'x' * 2**16}}}", "limit of 64 KiB"),
        ("#" * 2**20, "limit of 1 MiB"),
        (BOMB, "more than 1,000,000 values"),
        (f"environment: {{A: &a {'x' * 2**19}}}\nfolder: [{'*a, ' * 9999}]", "limit of 64 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_place(read, more, message):
    with pytest.raises(InputError) as raised:
        read(MINIMAL + more)
    assert message in str(raised.value)


def test_a_job_in_json_reads_as_powershell_saves_it_and_has_the_same_limit(read, tmp_path):
    text = json.dumps(yaml.safe_load(MINIMAL), indent="\t").replace("\n", "\r\n")
    (path := tmp_path / "JOB.JSON").write_bytes(text.encode("utf-16"))
    assert load_job_spec(path, {}) == read(MINIMAL)
    path.write_text(text + " " * 2**20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        load_job_spec(path, {})


def test_an_argument_overrides_the_file_and_its_error_names_no_line(read):
    job = read(MINIMAL + "environment: {A: 1, B: 2}", workers=2, environment={"B": "3"})
    assert (job.workers, job.environment["A"], job.environment["B"]) == (2, "1", "3")
    with pytest.raises(InputError, match=r"^workers: should be greater"):
        read(MINIMAL, workers=0)


def test_a_time_of_day_is_in_the_submitters_zone(read):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "HKT-8")
        time.tzset()
        deadline = read(MINIMAL + "deadline: 2040-01-31 18:00").deadline
    time.tzset()
    assert deadline == "2040-01-31T10:00:00+00:00"


def test_the_published_schema_is_current_and_judges_files_as_we_do():
    schema = json.loads((ROOT / "docs/job.schema.json").read_text())
    assert schema == job_schema(), "run `netfold submit --schema > docs/job.schema.json`"
    example = ROOT / "examples/jobs/train.yaml"
    assert load_job_spec(example, {}).workers == 4
    jsonschema.validate(yaml.safe_load(example.read_text()), schema)
    for wrong in ({"dedline": "9m"}, {"workers": 0}, {"retries": 101}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(MINIMAL) | wrong, schema)


@pytest.mark.parametrize(
    "written",
    [
        "31 Jan 2040 18:00",
        "2040/01/31 18:00",
        "January 31, 2040 6pm",
        "31/01/2040 18:00",
        "1/31/2040 6:00 PM",
        "31.01.2040 18:00",
    ],
)
def test_a_deadline_is_read_as_people_write_it(read, written):
    iso = read(MINIMAL + "deadline: 2040-01-31 18:00").deadline
    assert read(MINIMAL + f"deadline: {written}").deadline == iso
