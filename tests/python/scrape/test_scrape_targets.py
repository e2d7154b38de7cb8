"""What `--scrape` accepts. These tests only parse: they make no request."""

import pytest

from rankscope.collect.scrape import Scraper
from rankscope.collect.scrape.target import parse_targets
from rankscope.errors import RankscopeError


def test_spellings_of_one_endpoint_are_one():
    spellings = [
        "n1:5000",
        "http://n1:5000",
        "n1:5000/metrics",
        "HTTP://N1:5000/",
        "n1:5000/metrics/",
    ]
    (target,) = parse_targets(spellings)
    assert (target.url, target.exporter) == ("http://n1:5000/metrics", None)


@pytest.mark.parametrize(
    ("text", "url", "exporter"),
    [
        ("dcgm:n1", "http://n1:9400/metrics", "dcgm"),
        ("amd_dme:n1", "http://n1:5000/metrics", "amd_dme"),
        ("dcgm:https://n1/gpu/stats", "https://n1:443/gpu/stats", "dcgm"),
        ("dcgm:9400", "http://dcgm:9400/metrics", None),
        ("dcgm:10.example:1", "http://10.example:1/metrics", "dcgm"),
        ("[::1]:9400", "http://[::1]:9400/metrics", None),
        ("amd_dme:[::1]:1", "http://[::1]:1/metrics", "amd_dme"),
        ("me:pw@n1:1", "http://n1:1/metrics", None),
        ("dcgm:http://me:p:w@n1:1?token=t", "http://n1:1/metrics", "dcgm"),
    ],
)
def test_forms(text, url, exporter):
    (target,) = parse_targets([text])
    assert (target.url, target.exporter) == (url, exporter)


def test_a_prefix_wins_beside_the_bare_url_in_either_order():
    for texts in (["dcgm:n1:1", "n1:1"], ["n1:1", "dcgm:http://n1:1/metrics"]):
        assert [target.exporter for target in parse_targets(texts)] == ["dcgm"]
    with pytest.raises(RankscopeError, match="both dcgm and amd_dme"):
        parse_targets(["dcgm:n1:1", "amd_dme:n1:1"])


@pytest.mark.parametrize(
    "text", ["dcmg:n1:9400", "amd:http://n1:5000", "amd-dme:n1", "x:me:pw@n1:1"]
)
def test_mistyped_prefix_is_refused_with_the_valid_ones(text):
    with pytest.raises(RankscopeError, match="unknown prefix; use dcgm: or amd_dme:"):
        parse_targets([text])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "n1",
        "n1:0",
        "n1:99999",
        "dcgm:",
        "http://[::1",
        "http://a..b:1",
        "n1:1\x1b",
        "ftp://me:SECRET@n1:1",
        "dcmg:http://me:SECRET@n1:1",
        "http://me:SECRET@n1:port",
        "http://me:12/SECRET@n1:1",
        "http://me:SECRET?x@n1:1",
        "http://n1:x?token=a@SECRET",
        "http://me:SEC RET@n1:1?key=SECRET",
    ],
)
def test_bad_url_is_refused_without_its_secret(text):
    with pytest.raises(RankscopeError, match="--scrape") as refusal:
        parse_targets([text])
    assert "SEC" not in str(refusal.value)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("urls", "interval_s", "fields", "cause"),
    [
        (["n1:1"], 0, [], "--scrape-interval"),
        (["n1:1"], float("nan"), [], "--scrape-interval"),
        (["n1:1"], 1, ["a b"], "not a metric's name"),
        ([], 1, ["a"], "add --scrape"),
    ],
)
def test_bad_settings(urls, interval_s, fields, cause):
    with pytest.raises(RankscopeError, match=cause):
        Scraper(urls, interval_s, fields, print, int)
