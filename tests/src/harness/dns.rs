//! A DNS server on loopback that knows only the records that tests publish.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{LazyLock, Mutex};

const HEADER_BYTES: usize = 12;

const A: u8 = 1;
const TXT: u8 = 16;

/// Each one's data, by its name and type.
static RECORDS: Mutex<BTreeMap<(String, u8), Vec<u8>>> = Mutex::new(BTreeMap::new());

fn answer(query: &[u8]) -> Vec<u8> {
    let (mut labels, mut at) = (Vec::new(), HEADER_BYTES);
    while let length @ 1.. = usize::from(query[at]) {
        labels.push(String::from_utf8_lossy(&query[at + 1..][..length]).to_lowercase());
        at += 1 + length;
    }
    let kind = query[at + 2];
    let data = RECORDS.lock().unwrap().get(&(labels.join("."), kind)).cloned();
    let mut answer = [
        &query[..2],
        &[0x85, 0x80, 0, 1, 0, data.is_some().into(), 0, 0, 0, 0],
        &query[HEADER_BYTES..at + 5],
    ]
    .concat();
    if let Some(data) = data {
        // The question's name and type, IN, no time to live, and the length.
        answer.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 0, 0, data.len() as u8]);
        answer.extend(data);
    }
    answer
}

pub fn address() -> &'static str {
    static ADDRESS: LazyLock<String> = LazyLock::new(|| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut query) {
                socket.send_to(&answer(&query[..length]), peer).unwrap();
            }
        });
        address
    });
    &ADDRESS
}

/// Takes a domain as the API gives it.
pub fn publish(domain: &super::Answer) {
    let text = domain.string("/record_value");
    let data = [&[text.len() as u8], text.as_bytes()].concat();
    RECORDS.lock().unwrap().insert((domain.string("/record_name"), TXT), data);
}

pub fn point(name: &str, address: Ipv4Addr) {
    RECORDS.lock().unwrap().insert((name.to_owned(), A), address.octets().into());
}

pub fn new_domain() -> String {
    super::new_address().replace('@', ".")
}
