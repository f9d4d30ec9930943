import base64
import gzip
import json
import tracemalloc

import pytest
import yaml

from pipeline.core.errors import InputError
from pipeline.core.parse.entries import MAX_ENTRY_BYTES
from pipeline.sources.files.exports import read_export
from tests.support.instances import API, aggregated, instance, managed_group
from tests.support.needs import sample


def entry(n, padding=""):
    return {
        "insertId": f"id-{n}",
        "logName": "projects/shop/logs/cloudaudit.googleapis.com%2Fsystem_event",
        "operation": {"first": True, "last": False},
        "protoPayload": {
            "items": [{}, []],
            "status": {"code": 0, "message": f'café ???>>> "}},{{"\n{padding}'},
        },
        "resource": {"labels": {"instance_id": "18000000000000000001"}},
        "timestamp": "2026-03-01T03:00:00.123456789Z",
    }


def operation(n):
    zone = f"{API}/projects/shop/zones/us-central1-a"
    return {
        "id": str(n),
        "kind": "compute#operation",
        "operationType": "compute.instances.hostError",
        "selfLink": f"{zone}/operations/op-{n}",
        "user": "system",
        "zone": zone,
    }


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def pretty(value):
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def documents(values):
    return yaml.safe_dump_all(values, explicit_start=True, allow_unicode=True)


def message(value, encode=base64.b64encode):
    return {"data": encode(json.dumps(value).encode()).decode(), "messageId": "1"}


ENTRIES = [entry(n) for n in range(3)]
OPERATIONS = [operation(n) for n in range(3)]
FORMS = {
    "array": pretty,
    "array on one line": json.dumps,
    "array of lines": lambda es: "[\n" + ",\n".join(map(json.dumps, es)) + "\n]",
    "arrays appended": lambda es: pretty(es[:1]) + pretty([]) + pretty(es[1:]),
    "arrays on lines": lambda es: lines([es[:1], es[1:]]),
    "objects from jq": lambda es: "".join(map(pretty, es)),
    "an object, then lines": lambda es: pretty(es[0]) + lines(es[1:]),
    "lines": lines,
    "lines with blanks": lambda es: "\n \n" + lines(es).replace("\n", " \n\n  "),
    "lines in another order": lambda es: lines({"resource": 0} | e for e in es),
    "lines with a BOM each": lambda es: lines(es).replace("\n", "\n\ufeff"),
    "yaml": documents,
    "yaml list": yaml.safe_dump,
    "yaml page": lambda es: yaml.safe_dump({"entries": es}),
    "page": lambda es: pretty({"entries": es}),
    "page of lines": lambda es: '{"entries":[\n' + ",\n".join(map(json.dumps, es)) + "\n]}",
    "pages on lines": lambda es: lines([{"nextPageToken": "a"}, {"entries": es}]),
    "pages in an array": lambda es: pretty([{"entries": es[:1], "nextPageToken": "a"}, {"entries": es[1:]}]),
    "pull": lambda es: pretty({"receivedMessages": [{"ackId": "a", "message": message(e)} for e in es]}),
    "gcloud pull": lambda es: pretty(
        [{"ackId": "a", "message": message(e, base64.urlsafe_b64encode)} for e in es]
    ),
    "gcloud pull, yaml": lambda es: documents({"ackId": "a", "message": message(e)} for e in es),
    "gcloud pull, decoded": lambda es: pretty([{"message": {"data": json.dumps(e)}} for e in es]),
    "push": lambda es: lines({"message": message(e), "subscription": "s"} for e in es),
    "bare messages": lambda es: lines(map(message, es)),
}
SAVINGS = {
    "plain": str.encode,
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "CRLF and BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "gzips appended": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}


@pytest.fixture
def chunks(tmp_path):
    def chunks(content):
        (path := tmp_path / "export").write_bytes(content.encode() if isinstance(content, str) else content)
        found = list(read_export(str(path)))
        assert sum(chunk.bytes_read for chunk in found) == path.stat().st_size
        return found

    return chunks


@pytest.fixture
def read(chunks):
    return lambda content: [json.loads(data) for chunk in chunks(content) for data in chunk.entries]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_entries_however_it_was_saved(read, form):
    for saving, save in SAVINGS.items():
        assert read(save(FORMS[form](ENTRIES))) == ENTRIES, saving


@pytest.mark.parametrize("form", [form for form in FORMS if form != "yaml page"])
def test_every_form_may_be_far_longer_than_one_entry_may(read, form):
    many = [entry(n, "x" * 10_000) for n in range(450)]
    if "yaml" in form:  # whose writer is slow
        assert read(FORMS[form](many[:1]) * 450) == many[:1] * 450
    else:
        assert read(FORMS[form](many)) == many


@pytest.mark.parametrize("write", [pretty, json.dumps])
@pytest.mark.parametrize("count", [3, 8000])
def test_operations_come_out_of_lists_and_aggregated_lists(read, write, count):
    many = [operation(n) for n in range(count)]

    assert read(write({"kind": "compute#operationList", "items": many})) == many
    assert read(write(aggregated(many, "operations"))) == many
    assert read(documents(many[:3])) == many[:3]


def test_yaml_without_its_quotes_keeps_ids_and_times(read):
    [found] = read(
        "insertId: 0123\nlabels: {id: 18000000000000000001}\ntimestamp: 2026-03-01T03:00:00.123456789Z"
    )

    assert found == {
        "insertId": "0123",
        "labels": {"id": "18000000000000000001"},
        "timestamp": entry(0)["timestamp"],
    }


@pytest.mark.parametrize("content", ["", "\n \n", "[]", "[\n]\n", "{}", "\ufeff", "---\n", '{"entries": []}'])
def test_an_empty_export_has_no_entries(read, content):
    assert read(content) == []


def test_chunks_are_bounded_and_say_where_each_entry_was(chunks):
    many = [entry(n) for n in range(4001)]

    by_line, by_item = chunks("\n" + lines(many)), chunks(pretty(many))

    assert [len(chunk.entries) for chunk in by_line] == [2000, 2000, 1]
    assert [(chunk.positions[0], chunk.positions[-1]) for chunk in by_line] == [
        (2, 2001),
        (2002, 4001),
        (4002, 4002),
    ]
    assert [chunk.positions[-1] for chunk in by_item] == [2000, 4000, 4001]
    assert by_line[0].bytes_read == pytest.approx(by_line[1].bytes_read, rel=0.5)


def test_what_a_page_admits_to_missing_is_remarked(chunks):
    [more] = chunks(pretty({"entries": ENTRIES, "nextPageToken": "a"}))[-1].remarks
    [unreached] = chunks(pretty(aggregated(OPERATIONS, "operations", unreachables=["zones/z-1-a"])))[
        -1
    ].remarks

    assert "export: its last page has a nextPageToken" in more
    assert unreached.endswith("could not reach z-1-a")
    assert chunks(FORMS["pages in an array"](ENTRIES))[-1].remarks == []


def test_a_line_cut_at_any_point_is_passed_on_wherever_it_stands(chunks):
    good = json.dumps(entry(0))
    for cut in range(1, len(good)):
        for rows in ([good[:cut], good, good], [good[cut:], good], [good, good[:cut]]):
            assert chunks("\n".join(rows))[0].entries == [row.strip().encode() for row in rows]


@pytest.mark.parametrize("junk", ["WARNING: look out", "[1, 2]", "null", "[" * 5000, '{"a": 1}', "---", "\0"])
def test_any_other_line_is_passed_on_too(chunks, junk):
    good = json.dumps(entry(0))

    assert chunks(f"{good}\n{junk}\n{good}")[0].entries == [good.encode(), junk.encode(), good.encode()]


@pytest.mark.parametrize("form", ["array", "array on one line", "array of lines", "page", "page of lines"])
def test_json_cut_at_any_point_is_refused(chunks, form):
    whole = FORMS[form](ENTRIES[:2]).rstrip()
    for cut in range(1, len(whole)):
        with pytest.raises(InputError, match="export: cut off"):
            chunks(whole[:cut])


@pytest.mark.parametrize("values", [ENTRIES[:2], OPERATIONS[:2]], ids=["entries", "operations"])
def test_yaml_cut_inside_a_document_is_refused(read, values):
    whole = documents(values).rstrip()
    for cut in range(whole.rindex("---") + 5, len(whole)):
        try:
            found = read(whole[:cut])
        except InputError as error:
            assert "cut off" in str(error)
        else:  # only the last line of an operation can go unnoticed, and that repeats its selfLink
            assert found[1]["selfLink"] == values[1]["selfLink"]


def test_gzip_that_is_cut_or_damaged_is_refused(chunks):
    whole = gzip.compress(lines(ENTRIES).encode())
    for cut in range(2, len(whole)):
        with pytest.raises(InputError, match="export: cut off"):
            chunks(whole[:cut])
    with pytest.raises(InputError, match="damaged"):
        chunks(whole[:-8] + bytes(8))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("insertId,logName,timestamp\nid-1,x,2026-03-01\n", "CSV"),
        ("NAME  TYPE  TARGET\nop-1  compute.instances.hostError  vm\n", "CSV"),
        ("INFO 2026-03-01T03:00:00Z compute.instances.hostError\n", "text from the console"),
        ('{\ninsertId: "a"\nlogName: "b"\n}\n', "not valid JSON at line 2"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00", "not JSON"),
        (pretty(ENTRIES).replace('"id-2"', "id-2"), "not valid JSON at line 51"),
        (json.dumps(ENTRIES)[:-1] + ",]", "not valid JSON at line 1"),
        ("receivers:\n  ops: {}\n", "holds no log entries"),
        (lines([{"event_id": "a"}, {"event_id": "b"}]), "holds no log entries"),
        (
            pretty({"error": {"code": 403, "message": "No\x1b[0m way"}}),
            r"error from the API, not a list: No \[0m way",
        ),
        (documents(ENTRIES).replace("---\n", ""), "repeats a YAML key"),
        ("a: &a [1]\nb: [*a, *a]\n", "alias"),
        ("a: " + "[" * 500, "line 1 is nested too deeply"),
        ("a: " + "[" * 100_000, "YAML|nested"),
        (pretty({"entries": "none"}), "holds no log entries"),
        ('[{"a":' + "[" * 100_000, "line 1 is nested too deeply"),
        ("[" * 100_000, "nested too deeply"),
        ('[{"a":' + "1" * 5000 + "}]", "not valid JSON"),
        (
            pretty([entry(0), entry(1, "x" * MAX_ENTRY_BYTES)]),
            "item at line 26 is larger than the limit of 1 MiB",
        ),
        ("insertId: " + "x" * 2 * MAX_ENTRY_BYTES, "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused_with_the_command_to_use(chunks, content, said):
    with pytest.raises(InputError, match=f"export: .*({said}).*gcloud logging read .* --format=json"):
        chunks(content)


@pytest.mark.parametrize("write", [pretty, lines, documents, lambda vms: pretty(aggregated(vms))])
@pytest.mark.parametrize("resource", [instance("db"), managed_group("web")], ids=["vm", "group"])
def test_an_inventory_is_sent_to_its_flag(chunks, write, resource):
    with pytest.raises(InputError, match="--inventory"):
        chunks(write([resource]))


def test_a_gzip_bomb_is_refused(chunks):
    with pytest.raises(InputError, match="over 500 times its size"):
        chunks(gzip.compress(b" " * (8 << 20)) * 100)


@pytest.mark.parametrize(("before", "start"), [(0, '{"insertId":"'), (1, '{"other":"'), (1, "junk")])
def test_a_giant_line_is_cut_short_without_being_held(tmp_path, start, before):
    rows = [json.dumps(entry(0))] * 2
    rows.insert(before, start + "x" * (40 << 20) + '"}')
    (path := tmp_path / "export").write_text("\n".join(rows))

    tracemalloc.start()
    [chunk] = read_export(str(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert chunk.entries == [row[: MAX_ENTRY_BYTES + 1].encode() for row in rows]
    assert peak < 20 << 20


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("host-error", 1),
        ("terminate-then-restart", 7),
        ("entries-list-response", 169),
        ("operations-aggregated", 255),
    ],
)
def test_real_exports(name, count):
    assert sum(len(chunk.entries) for chunk in read_export(str(sample(f"logs/{name}.json")))) == count


@pytest.mark.parametrize("junk", ["x", '{"a', '{"insertId"}', '{"insertId":"' + "x" * 120, "1", "{}"])
def test_a_file_that_is_plainly_no_export_is_refused_from_its_start(tmp_path, junk):
    (path := tmp_path / "export").write_text(lines([entry(0)]) + f"{junk}\n" * 30_000)
    passed_on = []

    with pytest.raises(InputError, match=r"10,001 of its first 10,002 items|over 10,000 empty"):
        for chunk in read_export(str(path)):
            passed_on += chunk.entries
    assert len(passed_on) <= 10_001


def test_a_page_in_snake_case_is_read_and_its_token_is_remarked(chunks):
    [chunk] = chunks(pretty({"entries": [{"log_name": "a"}], "next_page_token": "b"}))

    assert (chunk.entries, len(chunk.remarks)) == ([b'{"log_name":"a"}'], 1)


@pytest.mark.parametrize("write", [pretty, json.dumps, lines])
def test_items_that_hold_the_likes_of_themselves_stay_whole(read, write):
    many = [entry(n) | {"split": [entry(0), entry(1), entry(2, "x" * n)]} for n in range(600)]

    assert read(write(many)) == many


@pytest.mark.parametrize("write", [pretty, lines, documents])
def test_a_damaged_byte_costs_one_character(read, write):
    found = read(write(ENTRIES).encode().replace(b"id-1", b"id-\xff"))

    assert found == [ENTRIES[0], ENTRIES[1] | {"insertId": "id-\ufffd"}, ENTRIES[2]]


def test_an_error_far_into_an_array_names_its_line(chunks):
    text = pretty([entry(n) for n in range(3000)])

    with pytest.raises(InputError, match=f"not valid JSON at line {3 + 24 * 2000:,}"):
        chunks(text.replace('"id-2000"', "id-2000"))
    with pytest.raises(InputError, match=f"cut off: the JSON ends early at line {3 + 24 * 2000:,}"):
        chunks(text.partition("id-2000")[0] + "\n")
