# A coding agent that works on its own branches in one organization. Tools that merge are left out:
# a branch is reached by more tools than the one that pushes.
version: "1"
default: deny
hide_denied: true
all_tools:
  require:
    - conditions: [{path: args.owner, op: eq, value: example-org, ignore_case: true}]
      on_deny: Only repositories of example-org can be used.
tools:
  "get_*": {}
  "list_*": {}
  create_pull_request: {rate_limit: 10/hour}
  add_issue_comment: {rate_limit: 30/hour}
  create_branch: &own_branch
    require:
      - conditions: [{path: args.branch, op: regex, value: "^agent/[a-z0-9-]+$"}]
        on_deny: Work on a branch named agent/<topic>.
  create_or_update_file: *own_branch
  push_files: *own_branch
