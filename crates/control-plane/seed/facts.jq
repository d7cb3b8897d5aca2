# Keeps the facts of one scan, and leaves out its authors' text.
def parameters:
  {type: "object", required: (.required // []),
   properties: ((.properties // {}) | map_values({type, enum}? // {} | with_entries(select(.value != null))))};

{$slug, $title, package: {$registry, name: $package, $version}, auth, protocol_versions,
 server_info: (.server_info | {name, version}),
 server_capabilities: (.server_capabilities | map_values({})),
 tools: [.tools[]
   | .description = ""
   | .input_schema |= parameters
   | .annotations |= ((. // {}) | with_entries(select(.value | type == "boolean")))
   | (.evidence[] | select(.source == "description") | .quote) = ""
   | (.findings[] | select(.severity == "critical") | .quote) = ""]}
