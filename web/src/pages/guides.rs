//! The attack guide and the API reference.

use std::sync::Arc;

use axum::extract::State;
use toolgate_risk::{Attack, Guide};

use crate::Site;
use crate::failure::Reply;
use crate::input::Params;
use crate::reference::Reference;
use crate::visitor::Visitor;

pub async fn attacks(visitor: Visitor) -> Reply {
    let attacks = Attack::ALL;
    page!("public/attacks.html", visitor.frame("Attack guide"), attacks: &'static [Attack])
}

pub async fn attack(visitor: Visitor, params: Params) -> Reply {
    let guide = params.parse::<Attack>("slug")?.guide();
    page!("public/attack.html", visitor.frame(guide.title), guide: Guide)
}

pub async fn reference(visitor: Visitor, State(Site { reference, plane }): State<Site>) -> Reply {
    let site = plane.settings.public_url.clone();
    page!("public/reference.html", visitor.frame("API reference"), reference: Arc<Reference>, site: String)
}
