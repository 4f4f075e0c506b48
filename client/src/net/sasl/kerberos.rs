//! GSSAPI (RFC 4752), through the system's MIT Kerberos.

use std::ffi::{CStr, CString};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::credential::Cred;
use libgssapi::error::{Error as GssError, MajorFlags};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use libgssapi_sys as sys;
use tokio::sync::Mutex;

use super::{LoginRefused, Sasl, SaslExchange, SaslMechanism};
use crate::base::error::BoxError;
use crate::base::settings::read_small_file;

/// KRB5_KDC_UNREACH, KRB5_REALM_CANT_RESOLVE and KRB5KDC_ERR_SVC_UNAVAILABLE.
const PASSING_FAULTS: [i32; 3] = [-1_765_328_228, -1_765_328_164, -1_765_328_355];
/// KRB5_FCC_NOFILE.
const EMPTY_CACHE: i32 = -1_765_328_189;
/// KRB5KRB_AP_ERR_TKT_EXPIRED.
const TICKET_EXPIRED: i32 = -1_765_328_352;
/// Of the layers that SASL can put around later requests. Kafka uses none.
const NO_LAYER: u8 = 1;
/// Kerberos takes two.
const MAX_ROUNDS: usize = 8;

/// Whom a client logs in as. Give it to [`Sasl::kerberos`].
///
/// Realms and KDCs come from the system's `krb5.conf`, or from the file that `KRB5_CONFIG` names.
///
/// ```no_run
/// use ottla::security::{Kerberos, Sasl};
///
/// let after_kinit = Sasl::kerberos(Kerberos::new());
/// let service = Sasl::kerberos(Kerberos::new().keytab("billing.keytab").principal("billing"));
/// ```
#[derive(Clone, Debug, Default, Hash)]
#[must_use]
pub struct Kerberos {
    pub(crate) service_name: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) keytab: Option<PathBuf>,
    pub(crate) ticket_cache: Option<String>,
}

struct Gssapi {
    settings: Arc<Kerberos>,
    /// Numbers the cache that holds a keytab's tickets. It is locked while the KDC may be asked, so
    /// that one login gets the ticket that the next uses.
    cache: Arc<Mutex<u64>>,
}

impl Kerberos {
    /// Uses the ticket in the default cache, which `kinit` must keep fresh.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gets tickets with the key in this file, and gets new ones as they expire. They are kept in
    /// memory.
    #[doc(alias = "sasl.kerberos.keytab")]
    pub fn keytab(mut self, path: impl Into<PathBuf>) -> Self {
        self.keytab = Some(path.into());
        self
    }

    /// Default: the first in the keytab, or that of the ticket cache.
    #[doc(alias = "sasl.kerberos.principal")]
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.principal = Some(principal.into());
        self
    }

    /// Another cache than the default one, as a path or as `TYPE:NAME`. A keytab replaces it.
    #[doc(alias = "ticketCache")]
    pub fn ticket_cache(mut self, name: impl Into<String>) -> Self {
        self.ticket_cache = Some(name.into());
        self
    }

    /// The first part of the brokers' principals, before `/host`. Default: `kafka`.
    #[doc(alias = "sasl.kerberos.service.name")]
    pub fn service_name(mut self, name: impl Into<String>) -> Self {
        self.service_name = Some(name.into());
        self
    }

    /// Makes the first message. It blocks while the library asks the KDC.
    fn start(&self, host: &str, cache: &mut u64) -> Result<(ClientCtx, Vec<u8>), BoxError> {
        let mut credentials = self.credentials(*cache)?;
        // The library hides why it could not replace a ticket, so an outage would look like a
        // refusal. With an empty cache it says why.
        if self.keytab.is_some() && !credentials.lifetime().is_ok_and(|left| !left.is_zero()) {
            *cache += 1;
            credentials = self.credentials(*cache)?;
        }
        let service = self.service_name.as_deref().unwrap_or("kafka");
        let no_ticket =
            |cause| failure(&format!("cannot get a ticket for {service}/{host}"), cause);
        let target =
            Name::new(format!("{service}@{host}").as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE));
        let flags = CtxFlags::GSS_C_MUTUAL_FLAG
            | CtxFlags::GSS_C_SEQUENCE_FLAG
            | CtxFlags::GSS_C_INTEG_FLAG;
        let target = target.map_err(no_ticket)?;
        let mut context = ClientCtx::new(Some(credentials), target, flags, Some(GSS_MECH_KRB5));
        let message = context.step(None, None).map_err(no_ticket)?;
        Ok((context, message.map_or_else(Vec::new, |it| it.to_vec())))
    }

    fn credentials(&self, cache: u64) -> Result<Cred, BoxError> {
        static CACHE_NAMES: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let text = |text: &[u8]| CString::new(text).map_err(LoginRefused::new);
        let mut store = Vec::new();
        let what = if let Some(keytab) = &self.keytab {
            let path = [b"FILE:", keytab.as_os_str().as_encoded_bytes()].concat();
            let cache = format!("MEMORY:ottla-{:x}-{cache}", CACHE_NAMES.hash_one(self));
            store.extend([(c"client_keytab", text(&path)?), (c"ccache", text(cache.as_bytes())?)]);
            format!("cannot log in with the keytab {}", keytab.display())
        } else {
            let cache = self.ticket_cache.as_ref().map(|name| text(name.as_bytes())).transpose()?;
            store.extend(cache.map(|name| (c"ccache", name)));
            "there is no usable ticket: run kinit, or set sasl.kerberos.keytab".to_owned()
        };
        acquire(self.principal.as_deref(), &store).map_err(|cause| -> BoxError {
            // The library blames the cache for what the keytab lacks.
            if self.keytab.is_some() && cause.minor.cast_signed() == EMPTY_CACHE {
                let whom = self.principal.as_deref().unwrap_or("any principal");
                return LoginRefused::new(format!("{what}: it has no key for {whom}")).into();
            }
            failure(&what, cause)
        })
    }
}

impl Sasl {
    /// `GSSAPI`. The broker must prove itself too. A KDC that cannot be reached is tried again, and
    /// its refusal is final.
    #[doc(alias = "Krb5LoginModule", alias = "GSSAPI")]
    pub fn kerberos(settings: Kerberos) -> Self {
        let fault = settings.keytab.as_deref().and_then(|path| read_small_file(path).err());
        Self {
            fault,
            ..Self::custom(Gssapi { settings: Arc::new(settings), cache: Arc::default() })
        }
    }
}

impl SaslMechanism for Gssapi {
    fn name(&self) -> &str {
        "GSSAPI"
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        let (settings, host) = (self.settings.clone(), exchange.host().to_owned());
        let start = async {
            let mut cache = self.cache.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || settings.start(&host, &mut cache)).await?
        };
        let started = tokio::time::timeout(exchange.patience(), start).await;
        let (mut context, message) = started.map_err(|_| "the KDC does not answer")??;

        let unproven = |cause| failure("the broker did not prove itself", cause);
        let mut answer = exchange.send(message).await?;
        for _ in 0..MAX_ROUNDS {
            if context.is_complete() {
                break;
            }
            let message = context.step(Some(&answer), None).map_err(unproven)?;
            answer = exchange.send(message.map_or_else(Vec::new, |it| it.to_vec())).await?;
        }
        let layers = context.unwrap(&answer).map_err(unproven)?.first().copied();
        if !context.is_complete() || layers.is_none_or(|offered| offered & NO_LAYER == 0) {
            return Err(exchange.distrust("it demands a security layer").into());
        }
        let choice = context.wrap(false, &[NO_LAYER, 0, 0, 0]).map_err(unproven)?.to_vec();
        exchange.send(choice).await?;
        Ok(())
    }
}

/// The library keeps the details of an error with the thread, so they are read at once.
fn failure(what: &str, cause: GssError) -> BoxError {
    let all = cause.to_string();
    // The first part only says that the second has more.
    let details = all.split_once(" (").and_then(|(_, rest)| rest.strip_suffix(')'));
    let text = format!("{what}: {}", details.filter(|_| cause.minor != 0).unwrap_or(&all));
    match cause.minor.cast_signed() {
        code if PASSING_FAULTS.contains(&code) => text.into(),
        TICKET_EXPIRED => LoginRefused::new(format!("{text}: run kinit, or use a keytab")).into(),
        _ => LoginRefused::new(text).into(),
    }
}

/// `libgssapi` can take a keytab or a cache only from the process's environment, which two clients
/// could not share, and which a library cannot safely set.
#[allow(unsafe_code, reason = "`gss_acquire_cred_from` has no safe binding")]
fn acquire(principal: Option<&str>, store: &[(&CStr, CString)]) -> Result<Cred, GssError> {
    let mut elements = Vec::from_iter(store.iter().map(|(key, value)| {
        sys::gss_key_value_element_desc { key: key.as_ptr(), value: value.as_ptr() }
    }));
    let store = sys::gss_key_value_set_desc {
        count: elements.len() as u32,
        elements: elements.as_mut_ptr(),
    };
    let mut mechanism = sys::gss_OID_desc {
        length: GSS_MECH_KRB5.len() as u32,
        elements: GSS_MECH_KRB5.as_ptr().cast_mut().cast(),
    };
    let mut mechanisms = sys::gss_OID_set_desc { count: 1, elements: &raw mut mechanism };
    let (mut minor, mut name, mut credentials) = (0, null_mut(), null_mut());
    // SAFETY: the library only reads its inputs, and only during each call, while they all live. It
    // leaves `name` null or makes one, which is released once. `credentials` is ours only after a
    // success, and `Cred` then releases it.
    unsafe {
        let mut major = principal.map_or(0, |text| {
            let mut text =
                sys::gss_buffer_desc { length: text.len(), value: text.as_ptr().cast_mut().cast() };
            sys::gss_import_name(
                &raw mut minor,
                &raw mut text,
                sys::GSS_C_NT_USER_NAME,
                &raw mut name,
            )
        });
        if major == 0 {
            major = sys::gss_acquire_cred_from(
                &raw mut minor,
                name,
                sys::_GSS_C_INDEFINITE,
                &raw mut mechanisms,
                sys::GSS_C_INITIATE as i32,
                &raw const store,
                &raw mut credentials,
                null_mut(),
                null_mut(),
            );
            sys::gss_release_name(&mut 0, &raw mut name);
        }
        match major {
            0 => Ok(Cred::from_c(credentials)),
            _ => Err(GssError { major: MajorFlags::from_bits_retain(major), minor }),
        }
    }
}
