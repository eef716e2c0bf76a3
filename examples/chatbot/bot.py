"""A chat bot that runs each message as a command, through Remit's HTTP API.

docs/guides/chat-bot-python.md explains it. It needs Python 3, and no packages.

    echo '{"id": "m1", "thread": "t1", "user": "member-1", "text": "uname -s"}' | python3 bot.py acme/eng

Each line of stdin is a message from a chat service. A message that is delivered again has the same id.
"""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

REMIT_URL = os.environ.get("REMIT_URL")
REMIT_TOKEN = os.environ.get("REMIT_TOKEN")
MAX_ATTEMPTS = 12
# A command may be silent for as long as it runs, so this is longer than a command's time-out.
SILENCE_SECONDS = 600


class RemitError(Exception):
    """A problem that the broker has answered with."""

    def __init__(self, problem):
        super().__init__(problem["detail"])
        self.problem = problem


def request(method, path, body=None):
    """Sends one request, and raises the broker's problem if the request fails."""
    headers = {"Authorization": f"Bearer {REMIT_TOKEN}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    outgoing = urllib.request.Request(REMIT_URL + path, data, headers, method=method)
    try:
        return urllib.request.urlopen(outgoing, timeout=SILENCE_SECONDS)
    except urllib.error.HTTPError as response:
        if "json" in response.headers.get_content_type():
            raise RemitError(json.load(response)) from None
        # A proxy in front of the broker has answered.
        problem = {"code": "http_error", "detail": f"HTTP {response.code}", "retryable": response.code >= 500}
        raise RemitError(problem) from None


def retry(work):
    """Repeats work while the broker cannot be reached, or says that a retry may succeed."""
    for attempt in range(1, MAX_ATTEMPTS + 1):
        try:
            return work()
        except (RemitError, OSError, http.client.HTTPException) as error:
            retryable = error.problem["retryable"] if isinstance(error, RemitError) else True
            if not retryable or attempt == MAX_ATTEMPTS:
                raise
            print(f"trying again: {error}", file=sys.stderr)
            time.sleep(min(0.25 * 2**attempt, 10))


def fetch(method, path, body=None):
    """Returns the whole body of an answer."""

    def once():
        with request(method, path, body) as response:
            return response.read()

    return retry(once)


def call(method, path, body=None):
    return json.loads(fetch(method, path, body))


def handle(scope, message):
    """Does the work for one message, in a turn of its own."""
    turn = call("POST", "/v1/turns", {
        "scope": scope,
        "conversation": message["thread"],
        "persistent": True,
        "actor": message["user"],
        "intent": message["text"],
        "idempotencyKey": f"{message['id']}/turn",
    })
    try:
        if message["text"].startswith("/get "):
            send_file(turn, message["text"][len("/get "):])
        else:
            run(turn, message["text"], f"{message['id']}/exec")
    finally:
        call("POST", f"/v1/turns/{turn['id']}/end")


def run(turn, command, key):
    """Starts a command, passes on its output as it comes, and says how it ended."""
    body = {"command": command, "turnId": turn["id"], "timeout": "5m", "detach": True, "idempotencyKey": key}
    exec_id = call("POST", f"/v1/sessions/{turn['sessionId']}/execs", body)["id"]
    shown = stream_output(exec_id)
    while True:
        result = call("GET", f"/v1/execs/{exec_id}?wait=30s")
        if result["state"] in ("exited", "lost"):
            break

    print(result["stderr"], end="")
    if shown < result["stdoutBytes"]:
        print("[the rest of the output was not kept]")
    for refusal in result.get("refusals", []):
        print(f"[blocked {refusal['host']}: {refusal['reason']} ({refusal['code']})]")
    if "error" in result:
        raise RemitError(result["error"])
    if result["exitCode"] != 0:
        print(f"[exit status {result['exitCode']}]")


def stream_output(exec_id):
    """Prints a command's stdout until the command ends, and returns the number of bytes."""
    offset = 0

    def follow():
        nonlocal offset
        with request("GET", f"/v1/execs/{exec_id}/output?stream=stdout&follow=true&offset={offset}") as response:
            while chunk := response.read1():
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()
                offset += len(chunk)

    retry(follow)
    return offset


def send_file(turn, path):
    """Fetches a file from the session. A real bot would attach the content to its reply."""
    query = urllib.parse.urlencode({"path": path})
    content = fetch("GET", f"/v1/sessions/{turn['sessionId']}/files?{query}")
    print(f"[attached {path}, {len(content)} bytes]")


def main():
    if not REMIT_URL or not REMIT_TOKEN or len(sys.argv) != 2:
        sys.exit("usage: REMIT_URL=... REMIT_TOKEN=... python3 bot.py SCOPE <messages.jsonl")
    sys.stdout.reconfigure(line_buffering=True)
    for line in sys.stdin:
        try:
            handle(sys.argv[1], json.loads(line))
        except RemitError as error:
            print(f"[{error.problem['detail']} ({error.problem['code']})]")
            if "hint" in error.problem:
                print(f"[{error.problem['hint']}]")


if __name__ == "__main__":
    main()
