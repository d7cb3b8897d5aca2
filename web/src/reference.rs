//! The API reference, read from the OpenAPI description.

use serde_json::Value;

pub struct Reference {
    /// Each tag, with its operations.
    pub sections: Vec<(String, Vec<Operation>)>,
}

pub struct Operation {
    pub method: String,
    pub path: String,
    pub summary: String,
    pub description: String,
    pub is_public: bool,
    pub statuses: String,
    /// The query, the body and the answer, where it has them.
    pub tables: Vec<(&'static str, Vec<Field>)>,
}

pub struct Field {
    pub name: String,
    pub kind: String,
    pub is_required: bool,
    pub description: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

struct Description<'a>(&'a Value);

impl<'a> Description<'a> {
    /// Follows a reference, and looks past the null of an optional value.
    fn resolve(&self, schema: &'a Value) -> &'a Value {
        let referred =
            schema["$ref"].as_str().and_then(|path| self.0.pointer(path.trim_start_matches('#')));
        let present = || {
            list(&schema["oneOf"])
                .chain(list(&schema["anyOf"]))
                .find(|choice| choice["type"] != "null")
        };
        referred.or_else(present).map_or(schema, |inner| self.resolve(inner))
    }

    fn kind(&self, schema: &'a Value) -> String {
        let schema = self.resolve(schema);
        match list(&schema["type"]).next().unwrap_or(&schema["type"]).as_str() {
            _ if schema["enum"].is_array() => {
                Vec::from_iter(list(&schema["enum"]).map(text)).join(" | ")
            }
            Some("array") => format!("list of {}", self.kind(&schema["items"])),
            Some("string") => schema["format"].as_str().unwrap_or("string").to_owned(),
            kind => kind.unwrap_or("object").to_owned(),
        }
    }

    fn fields(&self, schema: &'a Value, prefix: &str) -> Vec<Field> {
        let schema = self.resolve(schema);
        let mut fields: Vec<_> =
            list(&schema["allOf"]).flat_map(|part| self.fields(part, prefix)).collect();
        for (name, property) in members(&schema["properties"]) {
            let described = [property, self.resolve(property)]
                .into_iter()
                .find_map(|schema| schema.get("description"));
            fields.push(Field {
                name: format!("{prefix}{name}"),
                kind: self.kind(property),
                is_required: list(&schema["required"]).any(|required| required == name),
                description: described.map(text).unwrap_or_default(),
            });
            if prefix.is_empty() {
                fields.extend(self.fields(&property["items"], &format!("{name}[].")));
            }
        }
        fields
    }

    fn operation(&self, path: &str, method: &str, operation: &'a Value) -> Operation {
        let query = list(&operation["parameters"])
            .filter(|parameter| parameter["in"] == "query")
            .map(|parameter| Field {
                name: text(&parameter["name"]),
                kind: self.kind(&parameter["schema"]),
                is_required: parameter["required"] == true,
                description: text(&parameter["description"]),
            });
        let content = |message: &'a Value| {
            members(&message["content"])
                .next()
                .map(|(_, content)| self.fields(&content["schema"], ""))
                .unwrap_or_default()
        };
        let successes =
            || members(&operation["responses"]).filter(|(status, _)| *status != "default");
        let answer = successes().next().map(|(_, response)| content(response)).unwrap_or_default();
        let tables = [
            ("Query", query.collect()),
            ("Body", content(&operation["requestBody"])),
            ("Answer", answer),
        ];
        Operation {
            method: method.to_uppercase(),
            path: path.trim_start_matches("/api/v1").to_owned(),
            summary: text(&operation["summary"]),
            description: text(&operation["description"]),
            is_public: operation["security"].is_array(),
            statuses: Vec::from_iter(successes().map(|(status, _)| &**status)).join(", "),
            tables: tables.into_iter().filter(|(_, fields)| !fields.is_empty()).collect(),
        }
    }
}

impl Reference {
    pub fn new(openapi: &Value) -> Self {
        let mut sections = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (path, item) in members(&openapi["paths"]) {
            for (method, operation) in members(item) {
                sections
                    .entry(text(&operation["tags"][0]))
                    .or_default()
                    .push(Description(openapi).operation(path, method, operation));
            }
        }
        Self { sections: sections.into_iter().collect() }
    }
}
