//! Telling people what needs them, by mail, Slack or a signed webhook.

mod channels;
mod deliveries;
mod notice;
mod send;

pub use channels::{Channel, ChannelKind, IssuedChannel, NewChannel};
pub use deliveries::{Delivery, DeliveryState};
pub use notice::Event;
pub(crate) use notice::Notice;
