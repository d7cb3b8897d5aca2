policy: policy.yaml
tests:
  - {name: its own branch, tool: push_files, args: {owner: Example-Org, branch: agent/fix-typo}, expect: allow}
  - {name: not main, tool: push_files, args: {owner: example-org, branch: main}, expect: deny, code: rule}
  - {name: not the default branch, tool: create_or_update_file, args: {owner: example-org}, expect: deny, code: rule}
  - {name: not another owner, tool: get_file_contents, args: {owner: other}, expect: deny, rule: /all_tools/require/0}
  - {name: no merging, tool: merge_pull_request, args: {owner: example-org}, expect: deny, code: not_listed}
  - name: ten pull requests an hour
    calls:
      - {tool: create_pull_request, args: {owner: example-org}, repeat: 10, expect: allow}
      - {tool: create_pull_request, args: {owner: example-org}, expect: deny, code: limit}
