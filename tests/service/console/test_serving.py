import pytest


@pytest.mark.parametrize("path", ["/", "/docs", "/console/main.js", "/console/swagger-ui.css"])
def test_pages_may_load_only_from_the_server(http, path):
    policy = http.get(path).raise_for_status().headers["content-security-policy"]
    rules = dict(rule.split(" ", 1) for rule in policy.split("; "))
    assert (rules["default-src"], rules["frame-ancestors"]) == ("'none'", "'none'")
    assert {rules[f"{kind}-src"] for kind in ("script", "style", "connect")} == {"'self'"}
    assert ("require-trusted-types-for" in rules) == (path == "/")


@pytest.mark.parametrize("name", ["index.html", "missing.js", "..%2F__init__.py", "%00"])
def test_only_assets_are_served(http, name):
    assert http.get(f"/console/{name}").json()["code"] == "not_found"


def test_the_reference_is_found_with_a_final_slash(http):
    assert http.get("/docs/", follow_redirects=True).url.path == "/docs"
