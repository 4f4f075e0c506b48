//! ApiVersions v5, with which a client says whom it expects to reach (KIP-1242).

use anyhow::Result;

#[cfg(feature = "broker")]
use super::fields::get;
use super::fields::{put_end, put_string, size_of};
use crate::protocol::buf::{ByteBuf, ByteBufMut};
use crate::protocol::{Decodable, Encodable};
use crate::{StrBytes, messages};

const LAST_OLD_VERSION: i16 = 4;

/// Asks which versions a broker speaks.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiVersionsRequest {
    /// The client library's name.
    pub client_software_name: StrBytes,
    /// Its version.
    pub client_software_version: StrBytes,
    /// The cluster that the broker should be in. It needs `node_id`.
    pub cluster_id: Option<StrBytes>,
    /// The id that the broker should have, or -1. It needs `cluster_id`.
    pub node_id: i32,
}

/// The answer, which version 5 leaves as it was.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiVersionsResponse(pub messages::ApiVersionsResponse);

impl ApiVersionsRequest {
    /// From this version on, a broker other than the one named answers `REBOOTSTRAP_REQUIRED`.
    /// Before a SASL login it does not look at the ids.
    pub const FIRST_VERSION_WITH_IDS: i16 = LAST_OLD_VERSION + 1;
}

impl Default for ApiVersionsRequest {
    fn default() -> Self {
        Self {
            client_software_name: StrBytes::new(),
            client_software_version: StrBytes::new(),
            cluster_id: None,
            node_id: -1,
        }
    }
}

impl Encodable for ApiVersionsRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        if version <= LAST_OLD_VERSION {
            return messages::ApiVersionsRequest::default()
                .with_client_software_name(self.client_software_name.clone())
                .with_client_software_version(self.client_software_version.clone())
                .encode(out, version);
        }
        put_string(out, Some(&self.client_software_name))?;
        put_string(out, Some(&self.client_software_version))?;
        put_string(out, self.cluster_id.as_deref())?;
        out.put_i32(self.node_id);
        put_end(out)
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        size_of(self, version)
    }
}

#[cfg(feature = "broker")]
impl Decodable for ApiVersionsRequest {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        if version <= LAST_OLD_VERSION {
            let messages::ApiVersionsRequest {
                client_software_name, client_software_version, ..
            } = Decodable::decode(input, version)?;
            return Ok(Self { client_software_name, client_software_version, ..Self::default() });
        }
        let request = Self {
            client_software_name: get::string(input)?,
            client_software_version: get::string(input)?,
            cluster_id: get::nullable_string(input)?,
            node_id: input.try_get_i32()?,
        };
        get::end(input, request)
    }
}

impl Decodable for ApiVersionsResponse {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        Decodable::decode(input, version.min(LAST_OLD_VERSION)).map(Self)
    }
}

#[cfg(feature = "broker")]
impl Encodable for ApiVersionsResponse {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        self.0.encode(out, version.min(LAST_OLD_VERSION))
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        size_of(self, version)
    }
}
