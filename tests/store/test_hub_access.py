"""Tokens, refusals, certificates and proxies."""

import os
import signal
import subprocess

import pytest
from mock_hub import MODEL, MockHub, Server

TOKEN = "made-up-token"


def tokens(server):
    return {request.token for request in server.requests}


@pytest.mark.parametrize("source", ["variable", "file", "named file"])
def test_token_goes_to_the_hub_and_not_to_another_port(client, hub, model, source):
    hub.token = TOKEN
    (client.home / "hf").mkdir()
    (client.home / "hf/token").write_text(f"{TOKEN}\r\n" if source == "file" else "outdated")
    (client.home / "named").write_text(TOKEN)
    env = {"variable": {"HF_TOKEN": TOKEN}, "file": {}, "named file": {"HF_TOKEN_PATH": "~/named"}}[source]
    assert client.files(**env) == model
    assert tokens(hub) == {f"Bearer {TOKEN}"} and tokens(hub.cdn) == {None}


def test_token_stays_off_after_another_host(client, hub, model):
    def redirect(address):
        return lambda exchange, _: exchange.reply(302, headers={"Location": address + exchange.path})

    hub.faults["config.json"] = [redirect(f"http://localhost:{hub.server_port}"), redirect(hub.url)]
    assert client.files(HF_TOKEN=TOKEN) == model
    seen = [r.token for r in hub.requests if "/cached/" in r.path and r.path.endswith("/config.json")]
    assert seen == [f"Bearer {TOKEN}", None, None]


def test_malformed_token_is_neither_sent_nor_shown(client, hub):
    line = client.error(HF_TOKEN=f"{TOKEN}\r\nX-Extra: 1")
    assert "HF_TOKEN" in line and TOKEN not in line and hub.requests == []


def test_gated_model(client, hub):
    hub.token, hub.gated = TOKEN, True
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "*" * 64}} if "lfs" in entry else entry
    assert "is gated" in client.error() and "set HF_TOKEN" in client.notes
    assert "is gated" in client.error(HF_TOKEN="other") and "your token" in client.notes
    assert "model.safetensors" in client.files(HF_TOKEN=TOKEN)


def test_misspelt_private_and_wrong_revision(client, hub):
    assert "acme/tinny is neither a local path nor a model" in client.error("acme/tinny")
    assert "has no revision 'v9'" in client.error(f"{MODEL}@v9")
    assert "has no revision" in client.error(f"{MODEL}@{'0' * 40}")
    hub.token = TOKEN
    assert "if it is private, set HF_TOKEN" in client.error()
    assert list(client.home.iterdir()) == []


def test_an_expired_token_is_left_out(client, hub, model):
    def reject_tokens(exchange):
        if not exchange.headers["Authorization"]:
            return hub.route(exchange)
        exchange.reply(401, headers={"X-Error-Message": "OAuth token verification failed"})

    hub.answer = reject_tokens
    assert client.files(HF_TOKEN=TOKEN) == model
    assert client.notes.count("hf auth login") == 1 and TOKEN not in client.notes
    hub.token = "another"
    for hub.gated in (False, True):
        assert "hf auth login" in client.error(HF_TOKEN=TOKEN, HF_HUB_CACHE=client.home / "empty")


def too_many(header):
    return lambda exchange, _: exchange.reply(429, headers={"RateLimit": header})


@pytest.mark.parametrize("name", ["api", "model.safetensors"])
def test_the_rate_limit_is_waited_for(client, hub, model, name):
    hub.faults[name] = [too_many('"pages";r=7;t=200, "api"; r=0; t=0')]
    assert client.files() == model
    assert "HF_TOKEN" in client.notes and "trying again in 1 s" in client.notes


def test_a_long_wait_can_be_interrupted_and_an_endless_one_is_refused(client, hub):
    hub.faults["model.safetensors"] = [too_many('"resolvers";r=0;t=299'), too_many('"resolvers";r=0;t=7199')]
    waiting = client.start()
    assert "trying again in 5 min" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    client.finish(waiting, status=1)
    assert "a wait of 2 h" in client.error()


def test_additional_templates_are_fetched(client, hub, model):
    templates = {f"additional_chat_templates/{name}.jinja": name.encode() for name in ("tool_use", "rag")}
    hub.publish(model | templates | {"additional_chat_templates/README.md": b"not a template"})
    assert client.files() == model | templates
    (client.resolve() / "additional_chat_templates/rag.jinja").unlink()
    client.resolve(HF_HUB_OFFLINE=1)
    assert "rag.jinja" in client.notes
    assert client.files() == model | templates


def test_offline_and_bad_settings_make_no_request(client, hub):
    assert "unset HF_HUB_OFFLINE" in client.error(HF_HUB_OFFLINE="True")
    assert "HF_ENDPOINT is" in client.error(HF_ENDPOINT=hub.url.removeprefix("http://"))
    assert "number of seconds" in client.error(HF_HUB_ETAG_TIMEOUT="soon")
    assert hub.requests == []


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy(client, hub, model, variable):
    hub.redirects = False
    with Server(hub.route) as proxy:
        assert client.files(**{variable: proxy.url}) == model
        assert proxy.requests and not hub.requests
        client.resolve(f"{MODEL}@main", NO_PROXY="127.0.0.1", **{variable: proxy.url})
        assert hub.requests


def write_certificate(pem):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    extra = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run(command.split() + extra, check=True, capture_output=True)
    return pem


def test_certificates_and_no_downgrade(client, model):
    pem = write_certificate(client.home / "server.pem")
    with MockHub(certificate=pem) as secure:
        secure.publish(model)
        client.env |= {"HF_ENDPOINT": secure.url, "HF_TOKEN": TOKEN}
        assert "SSL_CERT_FILE" in client.error() and secure.requests == []
        assert "not https" in client.error(SSL_CERT_FILE=pem) and secure.cdn.requests == []
        secure.redirects = False
        for variable in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]:
            assert client.files(HF_HUB_CACHE=client.home / variable, **{variable: pem}) == model


@pytest.mark.parametrize("bundle", ["pki/tls/certs/ca-bundle.crt", "ssl/ca-bundle.pem", "ssl/cert.pem"])
def test_certificates_where_other_distributions_keep_them(client, model, bundle):
    etc = client.home / "etc"
    (etc / bundle).parent.mkdir(parents=True)
    # In a mount namespace of its own, in which that folder is /etc.
    elsewhere = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    if subprocess.run([*elsewhere, "true"], capture_output=True).returncode != 0:
        pytest.skip("user namespaces are not allowed here")
    with MockHub(certificate=write_certificate(etc / bundle)) as secure:
        secure.publish(model)
        secure.redirects = False
        env = client.variables({"HF_ENDPOINT": secure.url, "PATH": os.environ["PATH"]})
        done = subprocess.run(
            [*elsewhere, client.driver, "resolve", MODEL, "all"], env=env, capture_output=True
        )
    assert done.returncode == 0, done.stderr
