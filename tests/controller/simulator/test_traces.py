import json

import pytest

from netfold.errors import InputError
from netfold_controller.simulator.traces import TraceJob, load_trace
from netfold_controller.simulator.traces.columns import parse_mapping

_CLEAN = """\
job,submit,workers,duration,deadline,model
a,0,4,1200.5,3600,vgg16
b,90000,8,5400,97200,bert
"""
_JOBS = (
    TraceJob(0, 4, "a", 1200.5, 3600, "vgg16"),
    TraceJob(90000, 8, "b", 5400, 7200, "bert"),
)
_HEADER, _A, _B = _CLEAN.splitlines(keepends=True)


def _dated(*dates):
    return _HEADER + "a,{},4,1200.5,{},vgg16\nb,{},8,5400,{},bert\n".format(*dates)


def _days(spelling):
    times = (12, "09:00"), (12, "10:00"), (13, "10:00"), (13, "12:00")
    return _dated(*(spelling.format(day=day, time=time) for day, time in times))


@pytest.fixture
def load(tmp_path):
    def read(content, *arguments, **options):
        path = tmp_path / "trace.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_trace(path, *arguments, **options)

    return read


_SAME = {
    "clean": _CLEAN,
    "semicolons and decimal commas": _CLEAN.replace(",", ";").replace(".", ","),
    "tabs in UTF-16": _CLEAN.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": "\ufeff" + _CLEAN.replace("\n", "\r\n"),
    "titles and blanks": f'"Jobs, March\nModel,Weight\n,,,\n\n{_HEADER}\n{_A},,,,,\n{_B}\n',
    "other case": " Job , SUBMIT,Workers,Duration (s),Deadline,Model Name\n" + _A + _B,
    "out of order": _HEADER + _B + _HEADER + _A,
    "totals": _CLEAN + "Total,90000,12,6600.5,,\nExported on Monday\n",
    "thousands": _CLEAN.replace("1200.5", '"1,200.5"').replace("90000", '"90,000"'),
    "German thousands": _CLEAN.replace(",", ";").replace("1200.5", "1.200,5").replace("54", "5.4"),
    "clocks and units": _CLEAN.replace("1200.5", "0:20:00.5").replace("5400", "90 min"),
    "units in words": _CLEAN.replace("1200.5", "20 minutes 0.5 s").replace("5400", "1h30m"),
    "small units": _CLEAN.replace("5400", "5400000000 usec"),
    "a code fence": f"```csv\n{_CLEAN}```\n",
    "Excel's separator line": "sep=;\n" + _CLEAN.replace(",", ";"),
    "empty columns": _CLEAN.replace("\n", "," * 16000 + "\n"),
    "another origin": _dated(1773306000, 1773309600, 1773396000, 1773403200),
    "ISO dates": _days("2026-03-{day}T{time}:00"),
    "day first": _days("{day}/03/2026 {time}"),
    "month first": _days("3/{day}/26 {time}"),
    "dotted dates": _days("{day}.03.2026 {time}"),
    "month names": _days('"Mar {day}, 2026 {time}"'),
    "GMT and an offset": _days("{day} Mar 2026 {time} UTC").replace("12:00 UTC", "14:00 GMT+2"),
    "a prompt after it": f"me@login:~$ cat jobs.csv\n{_CLEAN}me@login:~$\n",
    "time zones": _days("2026-03-{day} {time}Z").replace("12:00Z", "14:00+02:00"),
}


@pytest.mark.parametrize("content", _SAME.values(), ids=_SAME)
def test_a_file_from_a_spreadsheet_gives_the_clean_files_jobs(load, content):
    assert load(content).jobs == _JOBS


_BAD = {
    r"trace.csv:3: row 3, column 3 \(workers\): expected a number": _CLEAN.replace(",8,", ",x,"),
    "row 2, column 4 .* whole number": "submit,workers,duration,priority\n0,4,9,1.5",
    "none of the forms of trace .*sacct": '[{"jobid": "j1", "attempts": []}]',
    "none of the forms of trace .* Philly": '{"meta": {}, "jobs": [{"job_id": 7}]}',
    "none of the forms of trace .* history": '{"job": 1}\n{"job": 2}\n',
    "none of the forms of trace .* CSV": "<jobs>\n<job/>\n</jobs>",
    "which cell holds a bar": "Comment|Account|Extra|Submit|Elapsed|AllocTRES\na|b|c|d|0|9|gpu=4",
    "row 2, column 3 .* from 0 to 4096": _CLEAN.replace(",4,", ",5000,"),
    "row 3, column 4 .* from 0 to": _CLEAN.replace("5400", "-5"),
    "row 3, column 4 .* H:MM:SS": _CLEAN.replace("5400", "1:30"),
    "row 3, column 2 .* missing": _CLEAN.replace("90000", ""),
    "row 2, column 7 .* 7 cells": _CLEAN.replace("1200.5", "1200,5"),
    "row 3, column 4 .* ends before": _HEADER + _A + "b,9,8",
    "row 3: .* quotes": _CLEAN.replace("bert", '"bert'),
    "row 3, column 5 .* before the submission": _CLEAN.replace("97200", "7200"),
    "row 3, column 5 .* date .* row 2 starts with a number": _CLEAN.replace("97200", "2026-03-01"),
    "row 2, column 2 .* --dates": _days("{day}/03/2026 {time}").replace("13/", "11/"),
    "row 2, column 2 .* expected seconds or a date": _days("March {day} {time}"),
    "row 2, column 4 .* --decimal": _CLEAN.replace(",", ";").replace("1200.5", "1.200"),
    "row 1, column 2 .* spreadsheet's dates": _dated(46093.375, 46093.4, 46094.4, 46094.5),
    "row 1, column 6 .* both give workers": _CLEAN.replace("model", "Workers"),
    "no column for workers .* --column workers=": _CLEAN.replace("workers", "cards"),
    "row 3, column 4 .* expected a duration": _CLEAN.replace("5400", "2 months"),
    ":1: the line is longer than the limit of 65,536": "a," * 2**16,
    ":1: more than the limit of 500 columns": "a," * 501,
    "nested more than 32 deep": '{"jobs": ' + "[" * 9999,
    "JSON has no comments": '// exported\n{"jobs": []}',
    "holds no jobs": _HEADER,
    "is empty": "\n",
}


@pytest.mark.parametrize(("message", "content"), _BAD.items(), ids=range(len(_BAD)))
def test_a_bad_file_is_refused_with_the_row_and_the_column(load, message, content):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_column_of_lists_does_not_hide_the_separator(load):
    nodes = ";".join(f"n{number}" for number in range(9))
    rows = "".join(f"j{number},{number},4,60,{nodes}\n" for number in range(99))
    assert len(load("Jobs\njob,submit,workers,duration,nodes\n" + rows).jobs) == 99


def test_an_option_settles_what_the_file_leaves_in_doubt(load):
    text = "submit;workers;duration\n01/02/2026;4;1.200\n02/02/2026;4;60\n"
    day_first, month_first = load(text, {}, "comma", "dmy"), load(text, {}, "point", "mdy")
    assert (day_first.jobs[0].duration_s, day_first.jobs[1].submit_s) == (1200, 86400)
    assert (month_first.jobs[0].duration_s, month_first.jobs[1].submit_s) == (1.2, 31 * 86400)


def test_any_headings_are_read_with_a_mapping_and_in_their_units(load):
    mapping = parse_mapping(["submit=When", "workers=cards", "duration=Took (min)"])
    text = "When,Cards,Took (min),deadline\n5,4,90,100\n"
    assert load(text, mapping).jobs == (TraceJob(0, 4, "1", 5400, 95),)
    relative = mapping | {"deadline_after": "deadline"}
    assert load(text, relative).jobs[0].deadline_s == 100
    with pytest.raises(InputError, match="no column 'Crads' for workers; did you mean 'Cards'"):
        load(text, mapping | {"workers": "Crads"})


def test_sacct_gives_its_finished_gpu_jobs_and_counts_the_other_rows(load):
    at = "2026-03-14T09:00:00"
    trace = load(f"""\
JobID|JobName|Account|Submit|End|Elapsed|Timelimit|AllocTRES|State
7|"big|lab|{at}|{at}|1-02:00:00|2-00:00:00|cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9|TIMEOUT
7.batch|batch|lab|{at}|{at}|1-02:00:00||cpu=8,gres/gpu=4|CANCELLED
8_1|mixed|lab|{at}|{at}|05:30|UNLIMITED|gres/gpu:a100=4,gres/gpu:v100=2|COMPLETED
9|prepare|lab|{at}|{at}|00:10:00|01:00:00|cpu=2,mem=4G|COMPLETED
10|now|lab|{at}|Unknown|00:10:00|01:00:00|gres/gpu=8|RUNNING
11|never|lab|{at}|{at}|00:00:00|01:00:00|gres/gpu=8|CANCELLED by 1000
""")
    assert trace.jobs == (
        TraceJob(0, 4, "7", 93600, tenant="lab", time_limit_s=172800),
        TraceJob(0, 6, "8_1", 330, tenant="lab"),
    )
    assert {why.split(",")[0]: count for why, count in trace.left_out.items()} == dict.fromkeys(
        ["a step of a job", "no GPU", "not finished", "no duration"], 1
    )


def test_the_philly_form_has_no_header(load):
    trace = load(
        "ResNet-50 (batch size 64)\tpython3 main.py\t--num_minibatches\t1\t900\t6.000000\t4\n"
        "A3C\tpython3 main.py\t--max-steps\t0\t50\t2.000000\t0\n"
    )
    assert trace.jobs == (TraceJob(0, 4, "1", model="ResNet-50", batch=256, steps=900),)
    assert trace.left_out == {"no GPU": 1}


@pytest.mark.parametrize(
    "heading", ["Hours", "Hours used", "RuntimeHours", "Runtime in hours", "Runtime [hour]"]
)
def test_a_unit_counts_wherever_a_heading_names_it(load, heading):
    mapping = {} if heading.startswith("Runtime") else {"duration": heading}
    assert load(f"submit,workers,{heading}\n0,4,2\n", mapping).jobs[0].duration_s == 7200


@pytest.mark.parametrize(
    "ids",
    [("7", "7.0", "8"), ("7", "7", "8"), ("7.0", "7.0", "8.0"), ("7.0", "7.batch", "8.0")],
    ids=["from sacct", "from a spreadsheet", "from pandas", "with a named step"],
)
def test_a_slurm_step_is_told_from_its_job_after_ids_were_saved_as_numbers(load, ids):
    rows = (f"{id_}|{n}|{n + 1}:00|gres/gpu=4\n" for n, id_ in enumerate(ids))
    trace = load("JobID|Submit|Elapsed|AllocTRES\n" + "".join(rows))
    assert [job.duration_s for job in trace.jobs] == [60, 180]
    assert trace.left_out == {"a step of a job": 1}


def test_a_spreadsheets_windows_1252_keeps_its_accents(load):
    trace = load("submit;workers;duration;user\r\n0;4;9;Jos\u00e9\r\n".encode("cp1252"))
    assert trace.jobs[0].tenant == "Jos\u00e9"


def test_a_tenant_is_one_tenant_however_its_accents_are_stored(load):
    trace = load("submit,workers,duration,user\n0,4,9,Jos\u00e9\n1,4,9,Jose\u0301\n")
    assert {job.tenant for job in trace.jobs} == {"Jos\u00e9"}


def test_a_history_may_be_a_bare_list_with_nulls_and_saved_by_powershell(load):
    job = {"id": "1", "arrived_at": 5, "started_at": 6, "ended_at": 9, "workers": 4}
    for history in ({"version": 1, "jobs": [job]}, [job | {"tenant": None, "weight": None}]):
        content = json.dumps(history, indent=2).replace("\n", "\r\n").encode("utf-16")
        assert load(content).jobs == (TraceJob(0, 4, "1", 3),)


def test_a_trace_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        load_trace(tmp_path / "huge.csv")


def test_a_newer_history_is_refused(load):
    with pytest.raises(InputError, match="2 is newer"):
        load(json.dumps({"version": 2, "jobs": []}))


def test_a_history_carries_a_jobs_overlap_and_an_older_one_has_none(tmp_path):
    old = {"id": "1", "arrived_at": 0, "started_at": 0, "ended_at": 9, "workers": 4, "compute_s": 1}
    new = old | {"id": "2", "overlap_s": 2, "tail_share": 0.25}
    (tmp_path / "history.json").write_text(json.dumps({"version": 1, "jobs": [old, new]}))
    rows = ["id,arrived_at,duration,workers,overlap_s,tail_share", "1,0,9,4,,", "2,0,9,4,2,0.25"]
    (tmp_path / "history.csv").write_text("\n".join(rows))
    for name in ("history.json", "history.csv"):
        jobs = load_trace(tmp_path / name).jobs
        assert [(job.overlap_s, job.tail_share) for job in jobs] == [(0, 1), (2, 0.25)]


@pytest.mark.parametrize("state", ["REQUEUED", "NODE_FAIL", "TIMEOUT"])
@pytest.mark.parametrize("order", [1, -1])
def test_every_attempt_of_a_requeued_job_counts_and_its_steps_do_not(load, state, order):
    attempts = [
        f"9|0|10|70|gres/gpu=4|{state}\n9|11|11|69|gres/gpu=4|CANCELLED\n",
        "9|70|70|670|gres/gpu=8|COMPLETED\n9.batch|70|70|670|gres/gpu=8|COMPLETED\n",
    ]
    trace = load("JobID|Submit|Start|End|AllocTRES|State\n" + "".join(attempts[::order]))
    assert [(job.workers, job.duration_s) for job in trace.jobs] == [(4, 60), (8, 600)]
    assert trace.left_out == {"a step of a job": 2}


def test_without_times_the_state_shows_that_a_job_was_requeued(load):
    rows = "9|0|1:00|gres/gpu=4|PREEMPTED\n9|99|2:00|gres/gpu=4|COMPLETED\n"
    trace = load("JobID|Submit|Elapsed|AllocTRES|State\n" + rows)
    assert [job.duration_s for job in trace.jobs] == [60, 120]


@pytest.mark.parametrize("end", ["", "|"], ids=["parsable2", "parsable"])
def test_a_bar_may_stand_in_any_of_saccts_columns_of_free_text(load, end):
    rows = [
        "JobID|JobName|Account|Constraints|Submit|Elapsed|AllocTRES|SubmitLine",
        "1|plain|lab||0|1:00|gres/gpu=4|sbatch a",
        "2|a|b|lab|v100|a100|h100|5|2:00|gres/gpu=4|sbatch --wrap 'x | y'",
        "3|c|lab||9|3:00|gres/gpu=4|sbatch a || b",
    ]
    jobs = load("".join(f"{row}{end}\n" for row in rows)).jobs
    assert [(j.tenant, j.submit_s, j.duration_s) for j in jobs] == [
        ("lab", 0, 60),
        ("lab", 5, 120),
        ("lab", 9, 180),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "submit,gpus,duration\n0,0.25,9\n1,2.0,9\n2,0.5,0\n",
        "Submit|AllocTRES|Elapsed\n0|cpu=1,gres/shard=2|9\n1|gres/gpu=2|9\n",
    ],
)
def test_part_of_a_gpu_is_one_worker_and_is_counted(load, text):
    trace = load(text)
    assert ([job.workers for job in trace.jobs], trace.rounded_up) == ([1, 2], 1)
