//! Log streams, and how far behind each is.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::Deserialize;
use toolgate_control_plane::PageRequest;
use toolgate_control_plane::servers::Credential;
use toolgate_control_plane::streams::{LogStream, LogStreamEdit, NewLogStream, StreamFormat};
use toolgate_core::ids::LogStreamId;

use crate::failure::Reply;
use crate::input::{Form, Id};
use crate::visitor::Member;

#[derive(Deserialize)]
pub struct Terms {
    name: String,
    url: String,
    format: StreamFormat,
}

#[derive(Deserialize)]
pub struct Access {
    url: Option<String>,
    header: Option<String>,
    credential: Option<SecretString>,
}

impl Access {
    fn headers(self) -> Option<BTreeMap<String, SecretString>> {
        Some([(self.header.unwrap_or_else(|| "Authorization".to_owned()), self.credential?)].into())
    }
}

pub async fn list(member: Member) -> Reply {
    let streams = member.plane.list_streams(&member.actor, &PageRequest::largest()).await?.items;
    page!("app/streams.html", member.frame("Log streams"), streams: Vec<LogStream>)
}

pub async fn create(
    member: Member,
    Form(Terms { name, url, format }): Form<Terms>,
    Form(access): Form<Access>,
) -> Reply {
    member
        .plane
        .create_stream(&member.actor, NewLogStream { name, url, format, headers: access.headers() })
        .await?;
    member.done("/streams", "The stream is added. Its first event says so.")
}

pub async fn edit(
    member: Member,
    Id(id): Id<LogStreamId>,
    Form(Access { url, header, credential }): Form<Access>,
) -> Reply {
    let is_given = header.is_some() || credential.is_some();
    let credential = is_given.then_some(Credential { header, credential });
    let edit = LogStreamEdit { name: None, url, headers: None, credential };
    member.plane.edit_stream(&member.actor, id, edit).await?;
    member.done("/streams", "The stream is saved. It goes on from where it was.")
}

pub async fn delete(member: Member, Id(id): Id<LogStreamId>) -> Reply {
    member.plane.delete_stream(&member.actor, id).await?;
    member.done("/streams", "The stream is removed.")
}
