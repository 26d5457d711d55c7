"""Tokens, refusals, certificates and proxies."""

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


def test_rejected_token(client, hub):
    headers = {"X-Error-Message": "Invalid credentials in Authorization header"}
    hub.faults["api"] = [lambda exchange, _: exchange.reply(401, headers=headers)]
    assert "rejects your token" in client.error(HF_TOKEN=TOKEN)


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


def test_certificates_and_no_downgrade(client, model):
    pem = client.home / "server.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    extra = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run(command.split() + extra, check=True, capture_output=True)
    with MockHub(certificate=pem) as secure:
        secure.publish(model)
        client.env |= {"HF_ENDPOINT": secure.url, "HF_TOKEN": TOKEN}
        assert "SSL_CERT_FILE" in client.error() and secure.requests == []
        assert "not https" in client.error(SSL_CERT_FILE=pem) and secure.cdn.requests == []
        secure.redirects = False
        for variable in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]:
            assert client.files(HF_HUB_CACHE=client.home / variable, **{variable: pem}) == model
