"""The files in deploy/, read by the tools that will apply them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from trellisd.cli.bridge import bridge
from trellisd.service.config import Config, read_config

DEPLOY = Path(__file__).parents[2] / "deploy"
SECRETS = {"TRELLISD_API_KEYS": "key", "POSTGRES_PASSWORD": "p@ss/word"}


def run(program, *arguments, env=None):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    environment = {"PATH": os.environ["PATH"], **(env or {})}
    return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)


def compose(env):
    return run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json", env=env)


def config_from(variables, monkeypatch):
    for name, value in variables.items():
        if name.startswith("TRELLISD_"):
            assert name.removeprefix("TRELLISD_").lower() in Config.model_fields
            monkeypatch.setenv(name, value)
    return read_config(host="0.0.0.0")


def build(folder):
    built = run("kubectl", "kustomize", DEPLOY / folder)
    assert built.returncode == 0, built.stderr
    return {resource["kind"]: resource for resource in yaml.safe_load_all(built.stdout)}


@pytest.fixture(scope="module")
def resources():
    return build("kubernetes")


def test_compose_gives_the_server_settings_that_it_starts_with(monkeypatch):
    result = compose(SECRETS)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    assert config_from(services["trellisd"]["environment"], monkeypatch).api_keys == ["key"]
    published = [port["host_ip"] for s in services.values() for port in s.get("ports", [])]
    assert published == ["127.0.0.1"]


def test_the_mqtt_profile_gives_a_bridge_options_that_it_takes():
    result = compose(SECRETS | {"COMPOSE_PROFILES": "mqtt", "MQTT_PASSWORD": "p@ss"})
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    assert [port["host_ip"] for port in services["mosquitto"]["ports"]] == ["127.0.0.1"]
    given = bridge.make_context("bridge", services["bridge"]["command"][1:]).params
    assert (given["fleet"], given["out"]) == ("pumps", "state/{device}")
    assert set(services["bridge"]["environment"]) <= {option.envvar for option in bridge.params}
    assert services["bridge"]["environment"]["TRELLISD_API_KEY"] == "key"


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    result = compose(SECRETS | {missing: ""})
    assert result.returncode != 0
    assert missing in result.stderr


def test_haproxy_accepts_its_configuration():
    result = run("haproxy", "-c", "-dW", "-f", DEPLOY / "haproxy.cfg")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("version", ["1.32", "1.37"])
def test_resources_match_the_kubernetes_schemas(resources, version):
    assert len(resources) == 6
    for resource in resources.values():
        kubernetes_validate.validate(resource, version, strict=True)


def test_a_gateway_route_can_take_the_place_of_the_ingress(resources):
    routed = build("kubernetes-gateway")
    streams, calls = routed.pop("HTTPRoute")["spec"]["rules"]
    assert routed == {kind: each for kind, each in resources.items() if kind != "Ingress"}
    ports = {port["port"]: port.get("appProtocol") for port in routed["Service"]["spec"]["ports"]}
    assert streams["matches"][0]["path"]["value"] == "/v1/stream"
    assert ports[streams["backendRefs"][0]["port"]] == "kubernetes.io/ws"
    assert ports[calls["backendRefs"][0]["port"]] is None
    assert streams["timeouts"] == {"request": "0s"}
    assert int(calls["timeouts"]["request"].removesuffix("s")) > Config().job_seconds


def test_the_servers_budgets_fit_the_pod(resources, monkeypatch):
    config = config_from(resources["ConfigMap"]["data"] | SECRETS, monkeypatch)
    pod = resources["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    jobs = config.max_jobs * (config.max_job_bytes + 64 * 2**20)
    budgets = jobs + config.max_stream_bytes + 1.125 * config.max_buffered_bytes
    budgets += config.max_fleet_bytes + 10 * config.max_queued_bytes
    budgets += config.max_watchers * 0.4 * 2**20
    assert int(container["resources"]["limits"]["cpu"]) == 2 * config.workers + config.max_jobs
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30
    assert budgets + 2**30 <= limit
    draining = container["lifecycle"]["preStop"]["sleep"]["seconds"] + config.shutdown_seconds
    assert draining < pod["terminationGracePeriodSeconds"]
    assert pod["enableServiceLinks"] is False
