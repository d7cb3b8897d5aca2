//! What can be sent to slip past a gateway, and what a server can send to break its clients.

mod client;
mod connections;
mod quirks;
mod state;
mod streams;
mod upstream;
