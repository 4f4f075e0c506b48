//! What all formats share: finding a record's schema, and framing.

use std::sync::Arc;

use ottla::BoxError;
use ottla::serialize::{NotReady, Outgoing, Serialized};

use crate::cache::{Cache, Load};
use crate::error::{Error, ErrorKind, Result};
use crate::framing::{Frame, SchemaId, header_key};
use crate::registry::{Registry, Subject, Writing};
use crate::schema::{Bundle, Schema};

/// Makes a schema ready for use.
pub(crate) trait Codec: Send + Sync + 'static {
    type Reader: Send + Sync + 'static;
    type Writer: Send + Sync + 'static;

    /// For the subjects that are named after it.
    fn record_name(&self) -> Option<&str>;

    /// For records that were written with `schema`.
    fn reader(&self, schema: &Bundle) -> Result<Self::Reader>;

    /// For writing with `schema`, with what follows the id in each frame.
    fn writer(&self, schema: &Bundle) -> Result<(Self::Writer, Vec<u8>)>;

    /// The spelling in which to register one of its own texts, if that is another.
    fn respell(&self, _text: &str) -> Option<String> {
        None
    }
}

pub(crate) struct Format<C: Codec> {
    pub(crate) registry: Registry,
    pub(crate) codec: Arc<C>,
    own: Option<Arc<(Schema, Bundle)>>,
    /// For values, and for keys. So are `writers`, which go by topic.
    writing: [Writing; 2],
    writers: [Arc<Cache<String, Writer<C::Writer>>>; 2],
    readers: Arc<Cache<SchemaId, C::Reader>>,
}

struct Writer<W> {
    prefix: Vec<u8>,
    header: Option<Vec<u8>>,
    inner: W,
}

impl<C: Codec> Format<C> {
    pub(crate) fn new(registry: &Registry, codec: C, own: Option<(Schema, Bundle)>) -> Self {
        let settings = registry.settings();
        Self {
            registry: registry.clone(),
            codec: Arc::new(codec),
            own: own.map(Arc::new),
            writing: settings.writing.clone(),
            writers: [(); 2].map(|()| Cache::of_subjects(settings.capacity)),
            readers: Cache::of_ids(settings.capacity),
        }
    }

    /// What a clone has learnt under the old settings stays with that clone.
    pub(crate) fn with_writing(mut self, change: impl Fn(&mut Writing)) -> Self {
        self.writing.iter_mut().for_each(change);
        Self {
            writers: [(); 2].map(|()| Cache::of_subjects(self.registry.settings().capacity)),
            ..self
        }
    }

    pub(crate) fn with_codec(self, codec: C) -> Self {
        let readers = Cache::of_ids(self.registry.settings().capacity);
        Self { codec: Arc::new(codec), readers, ..self.with_writing(|_| {}) }
    }

    #[inline(always)]
    pub(crate) fn read<'a, T>(
        &self,
        (topic, is_key): (&str, bool),
        bytes: Option<&'a [u8]>,
        header: Option<&'a [u8]>,
        decode: impl FnOnce(&C::Reader, Frame<'a>) -> Result<T>,
    ) -> Result<T, BoxError> {
        let frame = Frame::read(bytes, header)?;
        self.readers.with(
            &frame.id,
            #[inline(always)]
            |reader| match reader {
                Some(reader) => {
                    decode(reader, frame).map_err(|error| about(frame.id, error).into())
                }
                None => Err(self.load_reader(frame.id, topic, is_key)),
            },
        )
    }

    #[inline]
    pub(crate) fn write(
        &self,
        out: &mut Outgoing<'_>,
        encode: impl FnOnce(&C::Writer, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Serialized<'static>, BoxError> {
        let (topic, is_key) = (out.topic(), out.is_key());
        let written = self.writers[usize::from(is_key)].read(topic, |writer| {
            // Readers prefer a header to the prefix, so one that was copied from an input must go.
            out.replace_header(header_key(is_key), writer.header.as_deref());
            out.buffer().extend_from_slice(&writer.prefix);
            encode(&writer.inner, out.buffer())
        });
        written.ok_or_else(|| self.load_writer(topic, is_key))??;
        Ok(Serialized::InBuffer)
    }

    /// Where there is no record to give a header, and nothing says whether it is a key.
    #[inline]
    pub(crate) fn write_value(
        &self,
        topic: &str,
        buffer: &mut Vec<u8>,
        encode: impl FnOnce(&C::Writer, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Serialized<'static>, BoxError> {
        let written = self.writers[0].read(topic, |writer| {
            if writer.header.is_some() {
                return Err(Error::config("an id in a header needs Serializer::serialize_in"));
            }
            buffer.extend_from_slice(&writer.prefix);
            encode(&writer.inner, buffer)
        });
        written.ok_or_else(|| self.load_writer(topic, false))??;
        Ok(Serialized::InBuffer)
    }

    #[cold]
    fn load_reader(&self, id: SchemaId, topic: &str, is_key: bool) -> BoxError {
        let subject =
            self.subject(topic, is_key).ok().filter(|_| matches!(id, SchemaId::Number(_)));
        let (registry, codec) = (self.registry.clone(), self.codec.clone());
        let fetch = async move {
            let load = async {
                let bundle = registry.bundle(id, subject).await?;
                Ok((codec.reader(&bundle)?, bundle.len()))
            };
            registry.paced(async { load.await.map_err(|error| about(id, error)) }).await
        };
        wait_for(self.readers.load(id, self.registry.service(), fetch))
    }

    #[cold]
    fn load_writer(&self, topic: &str, is_key: bool) -> BoxError {
        let (this, name) = (self.clone(), topic.to_owned());
        let fetch = async move {
            let found = this.registry.paced(this.find_writer(&name, is_key)).await;
            found.inspect_err(|error| {
                if !error.is_outage() {
                    tracing::warn!(%error, topic = name, "no record can be written");
                }
            })
        };
        let load = self.writers[usize::from(is_key)].load(
            topic.to_owned(),
            self.registry.service(),
            fetch,
        );
        // No failure here is the fault of the record in hand.
        Box::new(NotReady::until(async { Ok(load?.await.map(drop)?) }))
    }

    async fn find_writer(&self, topic: &str, is_key: bool) -> Result<(Writer<C::Writer>, usize)> {
        let (writing, subject) = (&self.writing[usize::from(is_key)], self.subject(topic, is_key)?);
        let (registered, bundle) = match self.own.as_deref() {
            Some(_) if writing.registers && writing.uses_latest => {
                return Err(Error::config(
                    "set auto.register.schemas or use.latest.version, not both",
                ));
            }
            Some((schema, bundle)) if !writing.uses_latest => {
                let respell = |text: &str| self.codec.respell(text);
                let found = self
                    .registry
                    .find_or_register(&subject, schema, writing.registers, &respell)
                    .await;
                let advise = |error: Error| match error.kind() {
                    ErrorKind::NotFound => {
                        error.about("the schema is not registered, and auto_register is off")
                    }
                    _ => error,
                };
                let found = found.map_err(advise)?;
                // Readers go by the registry's spelling, which decides a Protobuf message's indexes.
                let (text, needed) = (found.schema.text.clone(), bundle.needed.clone());
                (found, Bundle { format: bundle.format, text, needed })
            }
            _ => {
                let latest = self.registry.latest(&subject).await?;
                let bundle = self.registry.gather(&latest.schema).await?;
                (latest, bundle)
            }
        };
        let made = self.codec.writer(&bundle);
        let (inner, after_id) = made.map_err(|it| {
            it.about(format_args!("version {} of {subject:?}", registered.version))
        })?;
        let frame = |id: SchemaId| [id.to_bytes(), after_id].concat();
        let (prefix, header) = match registered.guid {
            _ if !writing.has_id_in_header => (frame(registered.id.into()), None),
            Some(guid) => (Vec::new(), Some(frame(SchemaId::Guid(guid)))),
            None => {
                return Err(Error::config(
                    "an id in a header needs GUIDs, which this registry lacks",
                ));
            }
        };
        Ok((Writer { prefix, header, inner }, bundle.len()))
    }

    fn subject(&self, topic: &str, is_key: bool) -> Result<String> {
        let name = self.codec.record_name().ok_or_else(|| {
            Error::config(
                "this subject name strategy needs a schema of the writer's own, with a name or a title; \
                 otherwise name the subject (Subject::Named, or --subject)",
            )
        });
        Ok(match &self.writing[usize::from(is_key)].subject {
            Subject::Topic => format!("{topic}-{}", if is_key { "key" } else { "value" }),
            Subject::Record => name?.to_owned(),
            Subject::TopicRecord => format!("{topic}-{}", name?),
            Subject::Named(subject) => subject.clone(),
        })
    }
}

#[cold]
pub(crate) fn about(id: SchemaId, error: Error) -> Error {
    error.about(format_args!("schema {id}"))
}

fn wait_for<V: Send + Sync + 'static>(load: Result<Load<V>>) -> BoxError {
    let load = match load {
        Ok(load) => load,
        Err(refusal) => return refusal.into(),
    };
    Box::new(NotReady::until(async {
        match load.await {
            Err(error) if error.is_outage() => Err(error.into()),
            // The format gives a refusal when it is called again.
            _ => Ok(()),
        }
    }))
}

impl<C: Codec> Clone for Format<C> {
    fn clone(&self) -> Self {
        Self {
            registry: self.registry.clone(),
            codec: self.codec.clone(),
            own: self.own.clone(),
            writing: self.writing.clone(),
            writers: self.writers.clone(),
            readers: self.readers.clone(),
        }
    }
}

/// Gives a type with the field `format` its settings and Ottla's traits. Its module has the functions
/// `encode` and `decode`, and after `then` one that finishes the decoding without the schema.
macro_rules! format_type {
    ($name:ident, writes [$($writes:tt)*], reads [$($reads:tt)*] $(, then $finish:ident)?) => {
        impl<T> $name<T> {
            /// Which subject it writes under. Default: the topic's.
            #[doc(alias = "value.subject.name.strategy", alias = "key.subject.name.strategy")]
            pub fn subject(self, subject: crate::Subject) -> Self {
                Self { format: self.format.with_writing(|it| it.subject = subject.clone()), ..self }
            }

            /// Whether it writes the schema's GUID in a header, in place of the id before the bytes. Not
            /// every registry and reader knows that form. Default: false. It always reads both.
            #[doc(alias = "value.schema.id.serializer", alias = "key.schema.id.serializer")]
            pub fn id_in_header(self, in_header: bool) -> Self {
                Self { format: self.format.with_writing(|it| it.has_id_in_header = in_header), ..self }
            }
        }

        impl<T: $($writes)* + 'static> ottla::serialize::Serializer for $name<T> {
            type Input<'a> = &'a T;

            #[inline]
            fn serialize<'a>(
                &self,
                topic: &str,
                input: Self::Input<'a>,
                buffer: &mut Vec<u8>,
            ) -> Result<ottla::serialize::Serialized<'a>, ottla::BoxError> {
                self.format.write_value(topic, buffer, |writer, out| encode(writer, input, out))
            }

            #[inline]
            fn serialize_in<'a>(
                &self,
                input: Self::Input<'a>,
                out: &mut ottla::serialize::Outgoing<'_>,
            ) -> Result<ottla::serialize::Serialized<'a>, ottla::BoxError> {
                self.format.write(out, |writer, out| encode(writer, input, out))
            }
        }

        impl<T: $($reads)*> ottla::serialize::Deserializer for $name<T> {
            type Output<'a> = T;

            const MAY_WAIT: bool = true;

            #[inline]
            fn deserialize(&self, topic: &str, bytes: Option<&[u8]>) -> Result<T, ottla::BoxError> {
                self.format.read((topic, false), bytes, None, decode)$(.and_then($finish))?
            }

            #[inline(always)]
            fn deserialize_in<'a>(
                &self,
                from: &ottla::serialize::Incoming<'a>,
            ) -> Result<Self::Output<'a>, ottla::BoxError> {
                let header = from.header(crate::framing::header_key(from.is_key()));
                self.format.read((from.topic(), from.is_key()), from.bytes(), header, decode)$(.and_then($finish))?
            }
        }

        // Deriving these would ask the same of `T`.
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self { format: self.format.clone(), ..*self }
            }
        }

        impl<T> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}<{}>", stringify!($name), std::any::type_name::<T>())
            }
        }
    };
    ($name:ident with a schema, $($rest:tt)*) => {
        format_type!($name, $($rest)*);

        impl<T> $name<T> {
            /// Whether it registers its schema, with its imports, if the subject lacks it. Default: false,
            /// and then such a send fails.
            #[doc(alias = "auto.register.schemas")]
            pub fn auto_register(self, register: bool) -> Self {
                Self { format: self.format.with_writing(|it| it.registers = register), ..self }
            }

            /// Whether it writes with the version that is its subject's latest at the first send, in place
            /// of looking its own schema up. Default: false.
            #[doc(alias = "use.latest.version")]
            pub fn use_latest_version(self, latest: bool) -> Self {
                Self { format: self.format.with_writing(|it| it.uses_latest = latest), ..self }
            }
        }
    };
}
