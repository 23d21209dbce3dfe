"""A review behind real nginx, on loopback and under a path prefix."""

import socket
import subprocess
import time

import httpx
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    access_log off;
    server {{
        listen 127.0.0.1:{front};
        location /lab/faces/ {{
            proxy_pass http://127.0.0.1:{back}/;
        }}
    }}
}}
"""


@pytest.fixture
def proxy(program, tmp_path):
    """The proxy's address, and the port that it passes requests to."""
    nginx = program("nginx", "/usr/sbin/nginx")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        front, back = one.getsockname()[1], other.getsockname()[1]
    (tmp_path / "nginx.conf").write_text(CONFIG.format(front=front, back=back))
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]) as process:
        while not (tmp_path / "nginx.pid").exists():
            assert process.poll() is None, (tmp_path / "error.log").read_text()
            time.sleep(0.02)
        yield f"http://127.0.0.1:{front}/lab/faces", back
        process.terminate()


def test_both_pages_work_under_a_prefix_and_outlast_a_restart(proxy, serve, folder, tab, command):
    (url, port), page, asked = proxy, tab.page, []
    page.on("request", lambda request: request.url.startswith("http") and asked.append(request.url))
    server = serve("serve", folder, "--url", url, port=port)
    link = command("review", "invite", folder, "Ann").split()[-1]
    tab.begin(link.rstrip("/")).press("c", "u", "1")
    assert page.url == link

    server.process.kill()
    server.process.wait()
    page.keyboard.press("c")
    expect(page.locator("#alarm")).to_contain_text("a proxy answered with status 502. Your last vote is NOT saved")
    assert serve("serve", folder, "--url", url, port=port).links["Ann"] == link
    expect(page.locator("#count")).to_have_text("2 done, 6 left")

    page.goto(server.links["organiser"] + "#votes=reason")
    expect(page.locator("#pairs li")).to_have_text(["Ann incorrect: No listed trait changes"])
    expect(page.locator("#pairs img").last).to_have_js_property("naturalWidth", 8)
    votes = httpx.get(page.get_by_text("Download the votes").evaluate("link => link.href"), trust_env=False)
    assert votes.text.count("Ann") == 2
    assert asked and all(address.startswith(url + "/") for address in asked)
