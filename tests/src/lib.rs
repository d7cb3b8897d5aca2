//! End-to-end tests, in one binary. They run the real `toolgate` on its own Postgres and Redis, and
//! talk only to loopback servers that they start. Run them with `scripts/test`.
#![cfg(test)]

mod accounts;
mod addresses;
mod admitting;
mod approvals;
mod audit;
#[cfg(target_os = "linux")]
mod bounds;
mod browser;
mod catalog;
mod changes;
mod conformance;
mod counters;
mod discovery;
mod folder;
mod harness;
mod limits;
mod local;
#[cfg(target_os = "linux")]
mod measure;
mod notices;
mod oauth;
mod operations;
mod pages;
mod people;
mod pins;
mod policies;
mod rest;
mod sdks;
mod settings;
mod spine;
mod stdio;
mod story;
mod teams;
mod tenancy;
mod tightening;
mod toolboxes;
mod upgrade;
mod wire;
