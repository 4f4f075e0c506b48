//! Following a schema's imports and references.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Registry;
use crate::error::{ErrorKind, Result};
use crate::framing::SchemaId;
use crate::limits::{self, check_schema};
use crate::schema::{Bundle, Registered, Schema};

/// Gives the spelling in which to register a text, if that is another.
pub(crate) type Respell<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

impl Registry {
    /// Runs a format's fetch. One that follows a failure starts with a pause.
    pub(crate) async fn paced<T>(&self, fetch: impl Future<Output = Result<T>>) -> Result<T> {
        let transport = &self.0.transport;
        if let failures @ 1.. = transport.failures.load(Relaxed) {
            transport.pause(failures).await;
        }
        let fetched = fetch.await;
        match &fetched {
            Err(error) if error.is_outage() => {
                let failures = transport.failures.fetch_add(1, Relaxed).wrapping_add(1);
                if failures.is_power_of_two() || failures.is_multiple_of(16) {
                    tracing::warn!(%error, "records wait for the schema registry");
                }
            }
            _ if transport.failures.swap(0, Relaxed) > 0 => {
                tracing::info!("the schema registry answers again")
            }
            _ => {}
        }
        fetched
    }

    /// The schema that a record names. All formats share the fetch.
    pub(crate) async fn bundle(
        &self,
        id: SchemaId,
        subject: Option<String>,
    ) -> Result<Arc<Bundle>> {
        let (this, key) = (self.clone(), (id, subject.clone()));
        let fetch = async move {
            let ask = |subject| this.fetch_bundle(id, subject);
            let bundle = match ask(subject.as_deref()).await {
                // Behind one URL there may be a server that has not yet heard of a new schema. And some
                // registries give no schema that the subject lacks.
                Err(error)
                    if error.is_miss() || error.registry_code().is_some() && !error.is_outage() =>
                {
                    this.0.transport.pause(2).await;
                    match ask(subject.as_deref()).await {
                        Err(error) if !error.is_outage() && subject.is_some() => ask(None).await,
                        bundle => bundle,
                    }
                }
                bundle => bundle,
            };
            let bundle = bundle.map_err(|error| match error.kind() {
                // A refusal that we cannot place is no ground for giving a record up.
                ErrorKind::Refused => error.with_kind(ErrorKind::Unavailable),
                _ => error,
            })?;
            let bytes = bundle.len();
            Ok((bundle, bytes))
        };
        self.0.bundles.load(key, self.service(), fetch)?.await
    }

    async fn fetch_bundle(&self, id: SchemaId, subject: Option<&str>) -> Result<Bundle> {
        self.gather(&self.get_schema(id, subject).await?).await
    }

    /// Fetches all that `schema` refers to.
    pub(crate) async fn gather(&self, schema: &Schema) -> Result<Bundle> {
        let mut bundle =
            Bundle { format: schema.format, text: schema.text.clone(), needed: Vec::new() };
        self.gather_into(&mut bundle, schema, 0, &mut 0).await?;
        Ok(bundle)
    }

    fn gather_into<'a>(
        &'a self,
        bundle: &'a mut Bundle,
        schema: &'a Schema,
        depth: usize,
        bytes: &'a mut usize,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            *bytes += schema.text.len();
            check_schema(
                "the length of the schema with its references",
                *bytes,
                limits::SCHEMA_BYTES,
            )?;
            check_schema("the depth of its references", depth, limits::REFERENCE_DEPTH)?;
            check_schema("the number of its references", bundle.needed.len(), limits::REFERENCES)?;
            let has =
                |bundle: &Bundle, name: &str| bundle.needed.iter().any(|(other, _)| other == name);
            for reference in &schema.references {
                if has(bundle, reference.name()) {
                    continue;
                }
                let version = match reference.version() {
                    0 => "latest".to_owned(),
                    // Old records outlive a soft deletion of what their schema refers to.
                    version => format!("{version}?deleted=true"),
                };
                let found = self.get_version(reference.subject(), &version, true).await;
                let found = found.map_err(|error| match error.kind() {
                    ErrorKind::NotFound | ErrorKind::Config => {
                        error.with_kind(ErrorKind::InvalidSchema)
                    }
                    _ => error,
                });
                let found = found
                    .map_err(|it| it.about(format_args!("the reference {:?}", reference.name())))?;
                self.gather_into(bundle, &found.schema, depth + 1, bytes).await?;
                bundle.needed.push((reference.name().to_owned(), found.schema.text));
            }
            for (name, import) in &schema.imports {
                if !has(bundle, name) {
                    self.gather_into(bundle, import, depth + 1, bytes).await?;
                    bundle.needed.push((name.clone(), import.text.clone()));
                }
            }
            Ok(())
        }
        .boxed()
    }

    /// Looks before it registers, which needs no right to write.
    pub(crate) fn find_or_register<'a>(
        &'a self,
        subject: &'a str,
        schema: &'a Schema,
        registers: bool,
        respell: Respell<'a>,
    ) -> BoxFuture<'a, Result<Registered>> {
        async move {
            let is_missing = |found: &Result<_>| {
                found.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound)
            };
            let mut schema = self.link(schema, registers, respell).await?;
            let mut found = self.find(subject, &schema).await;
            if let Some(text) = respell(&schema.text).filter(|_| is_missing(&found)) {
                schema.text = text;
                found = self.find(subject, &schema).await;
            }
            if registers && is_missing(&found) { self.add(subject, &schema).await } else { found }
        }
        .boxed()
    }

    /// Turns imports into references.
    pub(super) async fn link(
        &self,
        schema: &Schema,
        registers: bool,
        respell: Respell<'_>,
    ) -> Result<Schema> {
        let mut linked = Schema { imports: Vec::new(), ..schema.clone() };
        for (name, import) in &schema.imports {
            let version = self.find_or_register(name, import, registers, respell).await?.version;
            linked = linked.reference(name, name, version);
        }
        Ok(linked)
    }
}
