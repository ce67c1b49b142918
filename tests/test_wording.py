"""Lists of any length in a message."""

from gpuenv.wording import shortened, with_count_of_rest


def test_a_long_list_ends_in_a_count() -> None:
    assert with_count_of_rest(list("abcde"), 2) == ["a", "b", "and 3 more"]
    assert shortened(list("abcde"), 2, verbose=False) == ["a", "b", "and 3 more (-v lists them)"]


def test_a_list_stays_whole_if_a_count_saves_nothing_or_all_was_asked_for() -> None:
    assert with_count_of_rest(list("abc"), 2) == list("abc")
    assert shortened(list("abcde"), 2, verbose=True) == list("abcde")
