//! Avro, through serde.
//!
//! `serde_avro_fast` turns values into bytes and back under one schema. It knows no reader's schema, so a
//! `plan` says how to `rewrite` bytes from one schema to another, by their `graph`s. Its decimals have 28
//! digits and round, so it is shown strings in their place, and `logical` has the conversions. `to_json`
//! and `from_json` serve values that have no type. `nulls` and `lenient` adapt that crate to the types that people write.

mod density;
mod from_json;
mod graph;
mod input;
mod lenient;
mod logical;
mod nulls;
mod parse;
mod plan;
mod rewrite;
mod to_json;

use std::cell::Cell;
use std::io::BufRead;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};
use serde_avro_fast::ser::{SerializerConfig, SerializerState};

pub(crate) use self::from_json::from_json;
pub(crate) use self::graph::Graph;
use self::lenient::lenient;
use self::nulls::Nulls;
use self::plan::{Direction, Plan};
pub(crate) use self::to_json::to_json;
use crate::error::{Error, Result};
use crate::format::{Codec, Format};
use crate::framing::Frame;
use crate::limits::DEPTH;
use crate::registry::Registry;
use crate::schema::{Bundle, IntoSchema, SchemaFormat};

/// A thread keeps no larger buffer.
const MAX_KEPT_BYTES: usize = 1 << 20;

/// `T` as Avro, through serde. It needs the feature `avro`. Clones share what it has fetched.
///
/// `T` has the schema's field names. An `Option` is a union with null, decimals
/// are strings, and times are their numbers. The manual has the whole table.
#[must_use]
#[doc(alias = "KafkaAvroSerializer", alias = "KafkaAvroDeserializer")]
pub struct Avro<T> {
    format: Format<AvroCodec>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Avro<T> {
    /// `T` has the shape of `schema`. It waits only to fetch that schema's references.
    ///
    /// Records of other versions are read by Avro's rules, with this schema's defaults and aliases.
    pub async fn new(registry: &Registry, schema: impl IntoSchema) -> Result<Self> {
        let schema = schema.into_schema(SchemaFormat::Avro);
        let bundle = registry.gather(&schema).await?;
        let codec = AvroCodec::with_schema(&bundle)?;
        Ok(Self {
            format: Format::new(registry, codec, Some((schema, bundle))),
            value: PhantomData,
        })
    }

    /// Has no schema of its own, and writes with the one that is its subject's latest at the first send.
    ///
    /// It reads each record as it was written. Fields that `T` lacks are passed over, and
    /// `#[serde(default)]` fills those that old records lack.
    pub fn latest(registry: &Registry) -> Self {
        Self { format: Format::new(registry, AvroCodec(None), None), value: PhantomData }
    }
}

format_type!(Avro with a schema, writes [Serialize], reads [DeserializeOwned]);

pub(crate) struct AvroCodec(Option<Shape>);

/// The schema that `T` follows.
#[derive(Clone)]
struct Shape {
    graph: Arc<Graph>,
    serde: Arc<serde_avro_fast::Schema>,
}

pub(crate) struct Bridge {
    serde: Arc<serde_avro_fast::Schema>,
    /// `None` if the record's bytes are just those that serde needs.
    plan: Option<Plan>,
    is_bare: bool,
    has_null_symbol: bool,
}

impl Shape {
    fn new(graph: Arc<Graph>) -> Result<Self> {
        Ok(Self { serde: Arc::new(graph.for_serde()?), graph })
    }
}

impl AvroCodec {
    pub(crate) fn with_schema(schema: &Bundle) -> Result<Self> {
        let graph = Graph::new(schema)?;
        from_json::check_defaults(&graph)?;
        Ok(Self(Some(Shape::new(Arc::new(graph))?)))
    }

    fn bridge(&self, schema: &Bundle, direction: Direction) -> Result<Bridge> {
        let wire = Arc::new(Graph::new(schema)?);
        let Shape { graph, serde } = self.0.clone().map_or_else(|| Shape::new(wire.clone()), Ok)?;
        let plan = match direction {
            Direction::Reading => Plan::new(&wire, &graph, direction)?,
            Direction::Writing => Plan::new(&graph, &wire, direction)?,
        };
        if direction == Direction::Writing {
            graph.check_unions()?;
        }
        // Only a rewrite counts values that take no bytes.
        let is_needed = plan.changes_bytes || (direction == Direction::Reading && wire.is_sparse);
        Ok(Bridge {
            serde,
            plan: is_needed.then_some(plan),
            is_bare: wire.is_bare(),
            has_null_symbol: graph.has_null_symbol(),
        })
    }
}

impl Codec for AvroCodec {
    type Reader = Bridge;
    type Writer = Bridge;

    fn record_name(&self) -> Option<&str> {
        let graph = &self.0.as_ref()?.graph;
        Some(&graph[graph.root].name.as_ref()?.full)
    }

    fn reader(&self, schema: &Bundle) -> Result<Bridge> {
        self.bridge(schema, Direction::Reading)
    }

    fn writer(&self, schema: &Bundle) -> Result<(Bridge, Vec<u8>)> {
        Ok((self.bridge(schema, Direction::Writing)?, Vec::new()))
    }
}

#[inline]
fn encode<T: Serialize>(bridge: &Bridge, value: &T, out: &mut Vec<u8>) -> Result<()> {
    let serialize = |out: &mut Vec<u8>| {
        let mut config = SerializerConfig::new(&bridge.serde);
        config.allow_slow_sequence_to_bytes();
        let mut state = SerializerState::from_writer(out, &mut config);
        Nulls { inner: value, is_on: !bridge.has_null_symbol }
            .serialize(state.serializer())
            .map_err(Error::data)
    };
    let start = out.len();
    match &bridge.plan {
        None => serialize(out)?,
        Some(plan) => {
            with_buffer(|buffer| serialize(buffer).and_then(|()| plan.rewrite(buffer, out)))?
        }
    }
    input::drop_length(bridge.is_bare, out, start);
    Ok(())
}

#[inline]
pub(crate) fn decode<T: DeserializeOwned>(bridge: &Bridge, frame: Frame<'_>) -> Result<T> {
    let payload = &*input::with_length(bridge.is_bare, frame.payload);
    let Some(plan) = &bridge.plan else {
        return deserialize(&bridge.serde, payload, payload.len());
    };
    with_buffer(|buffer| {
        plan.rewrite(payload, buffer)?;
        deserialize(&bridge.serde, buffer, crate::limits::expansion(payload.len()))
    })
}

#[inline]
fn deserialize<T: DeserializeOwned>(
    schema: &serde_avro_fast::Schema,
    bytes: &[u8],
    most_items: usize,
) -> Result<T> {
    let start = || {
        let mut config = DeserializerConfig::new(schema);
        (config.max_seq_size, config.allowed_depth) = (most_items, DEPTH);
        DeserializerState::with_config(SliceRead::new(bytes), config)
    };
    let mut state = start();
    let value = T::deserialize(lenient(state.deserializer())).map_err(|error| {
        // Only a failure pays for keeping track of the field.
        let again = serde_path_to_error::deserialize::<_, T>(lenient(start().deserializer()));
        again.err().map_or_else(|| Error::data(error), Error::data)
    })?;
    input::check_end(state.fill_buf().map_err(Error::data)?)?;
    Ok(value)
}

fn with_buffer<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
    buffer.clear();
    let result = work(&mut buffer);
    if buffer.capacity() <= MAX_KEPT_BYTES {
        let _ = BUFFER.try_with(|kept| kept.set(buffer));
    }
    result
}
