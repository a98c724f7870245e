# Compares the stock in a database with the open orders of a paginated API, writes a report, and announces it
# once a person has approved. It needs no key, and a small script plays the API and the chat:
#
#   python3 examples/shop_api.py &
#   export NOTIFY_WEBHOOK_URL=http://127.0.0.1:8765/chat
#   wf run examples/report.yaml
#
# On a terminal it asks for the approval. Elsewhere it exits with 3; go on with `wf approve last` and `wf resume last`.

metadata: {name: report}

parameters:
  - {name: api, type: string, default: "http://127.0.0.1:8765", description: The base URL of the shop's API.}

tasks:
  - id: create-database
    shell: |
      mkdir -p out
      python3 -c 'import sqlite3, sys; sqlite3.connect("out/shop.db").executescript(sys.stdin.read())' <data/shop.sql
    outputs: [{name: database, type: file, path: out/shop.db}]

  # One round for each page. A round sees the one before it as `previous`.
  - id: fetch
    until: outputs.next_page == null
    max_iterations: 100
    task:
      inputs:
        page: {type: api_call, url: "{{ parameters.api }}/orders?page={{ previous.next_page if previous else 1 }}"}
      outputs: {orders: $.page.orders, next_page: {source: $.page.next_page, optional: true}}
    outputs: [{name: pages, aggregate: collect}]

  - id: compare
    depends_on: create-database
    inputs:
      orders: {expression: tasks.fetch.outputs.pages.orders}
      products: {type: database, connection: "sqlite:out/shop.db", query: "SELECT sku, name, stock FROM products ORDER BY name"}
      rows:
        expression: |
          products.($sku := sku; {"product": name, "stock": stock, "ordered": $sum($$.orders[sku = $sku].quantity) ?? 0})
    outputs:
      table: {type: file, source: $.rows, path: out/stock.csv, overwrite: true}
      short: rows[ordered > stock].product

  # A rejection skips this task, so nothing is sent.
  - id: announce
    inputs:
      report: {task: compare, output: table, path: $.path}
      short: {task: compare, output: short}
      approval: {type: user_approval, message: "Announce {{ report }}?", context: {short: "{{ short }}"}}
    outputs:
      sent:
        type: notification
        channel: webhook
        message: "{{ report }} is ready, approved by {{ approval.approver }}. Short of: {{ short | join(', ') or 'nothing' }}."

outputs:
  report: tasks.compare.outputs.table.path
  short: tasks.compare.outputs.short
  announced: tasks.announce.status == 'completed'
