import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopguard import InputError, PairFacts
from loopguard.adapters._lines import MAX_LINE, echo_of, facts_from, read_objects
from tests.helpers import LINE, damaged


def read(data):
    return [
        (n, str(each) if isinstance(each, InputError) else each) for n, each in read_objects(io.BytesIO(data))
    ]


def test_files_as_people_save_them():
    assert read(b'\xef\xbb\xbf{"a":1}\r\n \r\n\n\t{"a":"\xe2\x80\xa8"} \r{"a":3}') == [
        *((1, {"a": 1}), (4, {"a": "\u2028"}), (5, {"a": 3}))
    ]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (b'{"text":"' + b"x" * 3 * MAX_LINE + b'"}', "longer than"),
        (b"[" * 500_000, "nested too deeply"),
        (b'{"a":' + b"9" * 5000 + b"}", "not valid JSON"),
        (b"[{}]", "one JSON object a line"),
        (b"{} {}", "one JSON object a line"),
        (b"{", "one JSON object a line"),
    ],
    ids=range(6),
)
def test_the_stream_goes_on_after_a_bad_line(bad, said):
    (_, error), good = read(bad + b"\n{}\n")
    assert said in error and good == (2, {})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"senderId": None}, "senderId is missing"),
        ({"conversationId": ""}, "conversationId must be"),
        ({"sender_is_bot": False}, "did you mean senderIsBot"),
        ({"timestamp": 5}, "did you mean timestampMs"),
        ({"accountID": "a"}, "did you mean accountId"),
    ],
)
def test_errors_use_the_names_on_the_line(change, said):
    with pytest.raises(InputError, match=said):
        facts_from(LINE | change)


def test_nulls_and_unrelated_fields_are_ignored():
    assert facts_from(LINE | {"accountId": None, "note": "x", "team": "n"}) == facts_from(LINE)


FULL = LINE | {"id": 1, "eventId": "e", "timestampMs": 5, "senderIsBot": True, "text": "t", "accountId": "a"}


@given(st.binary() | damaged(FULL).map(lambda line: json.dumps(line).encode()))
def test_any_input_gives_facts_or_an_input_error(data):
    for _, line in read_objects(io.BytesIO(data)):
        try:
            if not isinstance(line, InputError):
                assert isinstance(json.loads(echo_of(line) + '"x":1}', parse_constant=pytest.fail), dict)
                assert isinstance(facts_from(line), PairFacts)
        except InputError as error:
            assert str(error)
