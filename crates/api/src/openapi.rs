//! What every operation's description has in common.

use utoipa::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use crate::problem::{self, Problem};

#[derive(OpenApi)]
#[openapi(
    info(title = "Toolgate", description = "Register MCP servers, write policies for them, issue proxy URLs and read the call log."),
    components(schemas(Problem)),
    security(("api_key" = [])),
)]
struct Base;

pub(crate) fn complete(routes: openapi::OpenApi) -> openapi::OpenApi {
    let mut description = Base::openapi().merge_from(routes);
    let scheme = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    description.components.get_or_insert_default().add_security_scheme("api_key", scheme);
    for item in description.paths.paths.values_mut() {
        let operations =
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        operations.into_iter().flatten().for_each(add_common_responses);
    }
    description
}

fn add_common_responses(operation: &mut Operation) {
    let responses = &mut operation.responses.responses;
    let is_published = |response: &&RefOr<openapi::Response>| {
        serde_json::to_string(response).is_ok_and(|json| json.contains("/Saved_"))
    };
    if let Some(RefOr::T(response)) = responses.values().find(is_published) {
        let description =
            "Saved, but not enforced yet: Redis is away. It is published as soon as Redis is back.";
        let pending = ResponseBuilder::from(response.clone()).description(description);
        responses.insert("202".to_owned(), pending.build().into());
    }
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new()
        .description("The request failed.")
        .content(problem::MEDIA_TYPE, content);
    responses.insert("default".to_owned(), problem.build().into());
}
