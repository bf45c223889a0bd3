import json


def assert_holds(now, before):
    """Later releases may add fields and lessons, and may not drop or change any."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_holds(now[key], value)
    elif isinstance(before, list):
        assert len(now) >= len(before)
        for item_now, item_before in zip(now, before, strict=False):
            assert_holds(item_now, item_before)
    else:
        assert now == before


def assert_same_figures(cli, workspace, listed_before, report_before):
    listed = json.loads(cli("list", "--json", "--workspace", workspace)[1])
    fields = ("id", "notebook", "exercises", "status", "attempts", "hints")
    assert_holds(listed, [{key: each[key] for key in fields} for each in listed_before])
    assert all(set(each) >= set(listed_before[0]) for each in listed)

    report = json.loads(cli("report", workspace, "--format", "json")[1])
    for lesson in report_before["lessons"]:
        lesson["stuck"] = []  # It depends on the time that has passed since.
    assert_holds(report, report_before)
