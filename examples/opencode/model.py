"""Stands in for a model. It asks for three tool calls, and then repeats what the last one gave."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALLS = [
    ("remit_read", {"path": "greet.sh"}),
    ("remit_edit", {"path": "greet.sh", "old": "Helo", "new": "Hello"}),
    ("bash", {"command": "sh greet.sh", "description": "Run the script"}),
]


def answer(request):
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if not request.get("tools"):  # the agent wants a title
        return {"content": "Mend a greeting"}, "stop"
    if len(results) >= len(CALLS):
        return {"content": f"It now prints: {results[-1]}"}, "stop"
    name, arguments = CALLS[len(results)]
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"call{len(results)}", "type": "function", "function": function}]}, "tool_calls"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer example-model-key":
            return self.send_error(401)
        delta, reason = answer(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for choice in ({"delta": {"role": "assistant", **delta}}, {"delta": {}, "finish_reason": reason}):
            self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 7412), Model)
print("ready", flush=True)
server.serve_forever()
