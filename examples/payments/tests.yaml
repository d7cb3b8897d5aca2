policy: policy.yaml
tests:
  - {name: looking up is allowed, tool: list_customers, expect: allow}
  - {name: payouts are hidden, tool: create_payout, expect: deny, code: hidden}
  - name: a large refund needs approval
    tool: create_refund
    args: {amount: 25000, reason: duplicate}
    expect: approve
  - name: a refund with no amount is refused
    tool: create_refund
    args: {reason: duplicate}
    expect: deny
    rule: /tools/create_refund/deny_if/0
  - name: the daily cap is shared by every grant, and starts again the next day
    calls:
      - {tool: create_refund, args: {amount: 10000, reason: duplicate}, repeat: 20, expect: allow}
      - {tool: create_refund, args: {amount: 1, reason: duplicate}, grant: another, expect: deny, code: limit}
      - {tool: create_refund, args: {amount: 1, reason: duplicate}, after: 1d, expect: allow}
