//! Loopback ports that stay free while a broker is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;

use crate::Error;

/// A claim on a TCP port, which every process that uses testkit respects.
///
/// The claim is the UDP port of the same number. It leaves the TCP port to the broker, and the
/// kernel gives it up when this process ends.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub(super) fn claim() -> Result<Self, Error> {
        // Any outgoing connection could take an ephemeral port between a kill and a restart.
        let ephemeral = ephemeral_range();
        let mut numbers: Vec<u16> = (10_000..=u16::MAX).collect();
        fastrand::shuffle(&mut numbers);
        let (inside, outside): (Vec<_>, Vec<_>) =
            numbers.into_iter().partition(|number| ephemeral.contains(number));

        let mut last_error = None;
        for number in outside.into_iter().chain(inside).take(1000) {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let claim = UdpSocket::bind(address);
            match claim.and_then(|claim| TcpListener::bind(address).map(|_| claim)) {
                Ok(claim) => return Ok(Self { address, _claim: claim }),
                Err(error) => last_error = Some(error),
            }
        }
        let cause = last_error.map(|error| error.to_string()).unwrap_or_default();
        Err(Error::new(format!("found no free port on 127.0.0.1: {cause}")))
    }
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range");
    let text = text.unwrap_or_default();
    let mut bounds = text.split_whitespace().map(str::parse);
    match (bounds.next(), bounds.next()) {
        (Some(Ok(low)), Some(Ok(high))) => low..=high,
        _ => 32_768..=u16::MAX,
    }
}
