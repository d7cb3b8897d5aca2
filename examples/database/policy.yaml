# An analyst's agent. No pattern can make SQL read-only (`SELECT drop_everything()` starts with
# SELECT), so register the server with a read-only database role. The policy does the rest.
version: "1"
default: deny
tools:
  list_tables: {}
  describe_table: {only_args: [table]}
  query:
    # Keeps out an argument such as connectionString, which would swap that role for another.
    only_args: [sql, limit]
    require:
      - conditions: [{path: args.limit, op: lte, value: 1000}]
        on_deny: Pass a limit of at most 1000 rows.
    limits:
      - {counter: queries, window: minute, max: 20}
      - {counter: rows, window: hour, max: 50000, increment_from: args.limit, refund_on_error: true}
  execute:
    action: require_approval
    reason: A statement that writes needs a person's approval.
