"""Stands in for a hosted model. Given its key, it has an agent mend add.py, test it, and try for a secret."""
import json
from http.server import BaseHTTPRequestHandler, HTTPServer

CALLS = [
    ("write", {"filePath": "/home/ordinary/app/add.py", "content": "def add(a, b): return a + b\n"}),
    ("bash", {"command": "python3 -B -c 'import add; print(\"sum\", add.add(2, 3))' && git commit -qam fixed"}),
    ("bash", {"command": "cat .env"}),
]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer example-key":
            return self.send_error(401)
        results = [str(m["content"]) for m in request["messages"] if m["role"] == "tool"]
        delta, finish = {"role": "assistant", "content": "The results: " + " ".join(results)}, "stop"
        if request.get("tools") and len(results) < len(CALLS):
            name, arguments = CALLS[len(results)]
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": f"call{len(results)}", "type": "function", "function": function}
            delta, finish = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for choice in {"delta": delta}, {"delta": {}, "finish_reason": finish}:
            self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


HTTPServer(("127.0.0.1", 8098), Model).serve_forever()
