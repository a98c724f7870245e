"""The service that report.yaml talks to: it lists a shop's open orders in pages, and prints the messages it gets."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

ORDERS = [("tea", 12), ("pot", 2), ("cup", 6), ("tea", 5), ("cup", 8), ("pot", 3), ("tin", 1)]
PAGE_SIZE = 3


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        page = int(parse_qs(urlsplit(self.path).query).get("page", ["1"])[0])
        end = page * PAGE_SIZE
        orders = [{"sku": sku, "quantity": quantity} for sku, quantity in ORDERS[end - PAGE_SIZE : end]]
        self.reply({"orders": orders, "next_page": page + 1 if end < len(ORDERS) else None})

    def do_POST(self) -> None:
        print(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"], flush=True)
        self.reply({})

    def reply(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8765), Shop)
    print(f"Serving http://127.0.0.1:{server.server_port}", file=sys.stderr)
    server.serve_forever()
