# Reads one project and writes only to its src and docs folders. `under` can't see symbolic links,
# so keep links that lead elsewhere out of these folders.
version: "1"
default: deny
all_tools:
  deny_if:
    - conditions: [{path: args.path, op: regex, value: '(^|/)\.(env|git|ssh)\b', ignore_case: true}]
      on_deny: Secrets and Git's own files are off limits.
tools:
  list_directory: &in_project
    require:
      - conditions: [{path: args.path, op: under, value: /srv/project}]
  read_text_file: *in_project
  write_file: &in_sources
    require:
      - conditions: [{path: args.path, op: under, value: [/srv/project/src, /srv/project/docs]}]
        on_deny: Write only under /srv/project/src or /srv/project/docs, by absolute path.
    limits:
      - {counter: writes, window: minute, max: 30}
  edit_file: *in_sources
