//! The description of the API, which is generated from its routes.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::Context;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "ferrylog",
        description = "Send to topics, and receive as groups. A later release may add fields and values to any reply."
    ),
    components(schemas(crate::Error))
)]
struct Head;

/// Adds `/openapi.json`.
pub(super) fn describe(routes: OpenApiRouter<Context>) -> Router<Context> {
    let (router, paths) = routes.split_for_parts();
    let paths = Arc::new(paths);
    let page = async move |State(context): State<Context>| {
        context.run_for_page(move |_| Ok(complete(OpenApi::clone(&paths)))).await
    };
    router.route("/openapi.json", get(page))
}

/// Adds what all requests have in common.
fn complete(paths: OpenApi) -> OpenApi {
    let mut api = <Head as utoipa::OpenApi>::openapi().merge_from(paths);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    // A broker that serves only its own machine may have none.
    let token = SecurityRequirement::new("token", [""; 0]);
    api.security = Some(vec![token, SecurityRequirement::default()]);

    let error = ContentBuilder::new().schema(Some(Ref::from_schema_name("Error"))).build();
    let error = ResponseBuilder::new().description("An error").content("application/json", error);
    let error = error.build();
    for path in api.paths.paths.values_mut() {
        let methods =
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in methods.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    api
}
