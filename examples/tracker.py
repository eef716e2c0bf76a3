"""Stands in for a hosted service. It wants one key, and is careless enough to quote it."""
from http.server import BaseHTTPRequestHandler, HTTPServer


class Tracker(BaseHTTPRequestHandler):
    def do_GET(self):
        key = self.headers.get("X-Api-Key", "")
        known = key == "example-key"
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(f"the tracker {'accepts' if known else 'rejects'} {key}\n".encode())

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 7411), Tracker)
print("listening", flush=True)
server.serve_forever()
