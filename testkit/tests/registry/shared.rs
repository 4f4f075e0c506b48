//! Cases that hold the in-process registry to Apicurio, which runs with the feature `long`.
//!
//! They share one Apicurio, so each has subjects and schemas of its own. Where Apicurio departs
//! from Confluent's documented behaviour, the in-process registry follows Confluent.

use serde_json::{Value, json};

use crate::http::{Http, avro, json_schema, proto3, protobuf, record, referring};

#[derive(Clone, Copy)]
struct Server {
    is_apicurio: bool,
}

impl Server {
    fn expects<T>(self, confluent: T, apicurio: T) -> T {
        if self.is_apicurio { apicurio } else { confluent }
    }
}

macro_rules! on_both {
    ($($case:ident,)*) => {
        mod in_process {
            $(#[tokio::test]
            async fn $case() {
                let registry = ottla_testkit::SchemaRegistry::start().await.unwrap();
                let http = super::Http::tcp(registry.url()).await.unwrap();
                super::$case(http, super::Server { is_apicurio: false }).await;
            })*
        }

        #[cfg(feature = "long")]
        mod on_apicurio {
            use ottla_testkit::{Apicurio, Error};
            use tokio::sync::{Mutex, OnceCell};

            static APICURIO: OnceCell<Result<Apicurio, Error>> = OnceCell::const_new();
            // Its database may time out on a lock when two requests write at once.
            static TURN: Mutex<()> = Mutex::const_new(());

            $(#[tokio::test]
            async fn $case() {
                let apicurio = APICURIO.get_or_init(Apicurio::start).await.as_ref().unwrap();
                let _turn = TURN.lock().await;
                let http = super::Http::tcp(apicurio.url()).await.unwrap();
                super::$case(http, super::Server { is_apicurio: true }).await;
            })*
        }
    };
}

on_both! {
    a_schema_of_each_format_is_fetched_by_its_id,
    a_descriptor_comes_back_as_it_was_sent,
    one_schema_has_one_id_under_any_subject,
    versions_count_from_one,
    a_schema_is_looked_up_under_its_subject,
    what_is_unknown_has_a_code_of_its_own,
    a_schema_that_does_not_parse_is_refused,
    a_subject_may_need_escaping,
    references_are_followed_and_returned,
    the_default_level_is_backward,
    a_level_refuses_what_is_incompatible,
    a_check_registers_nothing,
    a_transitive_level_looks_at_every_version,
    a_protobuf_field_keeps_its_encoding,
    a_json_property_keeps_its_type,
    a_deleted_version_leaves_the_others,
    a_subject_is_deleted_softly_and_then_for_good,
}

/// A record with a `long` for each name, and no defaults.
fn longs(name: &str, fields: &[&str]) -> Value {
    record(name, fields.iter().map(|name| json!({"name": name, "type": "long"})).collect())
}

async fn a_schema_of_each_format_is_fetched_by_its_id(mut http: Http, _: Server) {
    for (subject, sent) in [
        ("fetched-avro", longs("Fetched", &["a"])),
        ("fetched-protobuf", proto3("message Fetched { string a = 1; }")),
        // Apicurio guesses the format, and refuses this without `properties` or `$schema`.
        ("fetched-json", json_schema(json!({"type": "object", "properties": {"fetched": {}}}))),
    ] {
        let id = &http.register(subject, &sent).await.ok()["id"];
        let found = http.get(&format!("/schemas/ids/{id}")).await.ok();
        assert_eq!(
            (&found["schema"], &found["schemaType"]),
            (&sent["schema"], &sent["schemaType"])
        );
    }
}

async fn a_descriptor_comes_back_as_it_was_sent(mut http: Http, _: Server) {
    // `message M { string a = 1; }` in the proto3 file m.proto. Confluent would answer with text.
    let sent = protobuf("CgdtLnByb3RvIg4KAU0SCQoBYRgBIAEoCWIGcHJvdG8z");
    let id = &http.register("descriptor", &sent).await.ok()["id"];
    assert_eq!(http.get(&format!("/schemas/ids/{id}")).await.ok()["schema"], sent["schema"]);
}

async fn one_schema_has_one_id_under_any_subject(mut http: Http, _: Server) {
    let schema = longs("Same", &["a"]);
    let id = http.register("same-1", &schema).await.ok()["id"].take();
    assert_eq!(http.register("same-1", &schema).await.ok()["id"], id);
    assert_eq!(http.post("/subjects/same-2/versions?normalize=true", &schema).await.ok()["id"], id);
    assert_ne!(http.register("same-3", &longs("Same", &["b"])).await.ok()["id"], id);
    assert_eq!(http.get("/subjects/same-1/versions").await.ok(), json!([1]));
}

async fn versions_count_from_one(mut http: Http, _: Server) {
    let first = http.register("counted", &longs("Counted", &["a", "b"])).await.ok();
    let second = http.register("counted", &longs("Counted", &["a"])).await.ok();
    assert_eq!(http.get("/subjects/counted/versions").await.ok(), json!([1, 2]));
    assert_eq!(http.get("/subjects/counted/versions/1").await.ok()["id"], first["id"]);
    let latest = http.get("/subjects/counted/versions/latest").await.ok();
    assert_eq!(latest["id"], second["id"]);
    assert_eq!(latest["version"], 2);
    assert_eq!(latest["subject"], "counted");
}

async fn a_schema_is_looked_up_under_its_subject(mut http: Http, server: Server) {
    let schema = longs("Sought", &["a", "b"]);
    let registered = http.register("sought", &schema).await.ok();
    http.register("sought", &longs("Sought", &["a"])).await.ok();
    let found = http.post("/subjects/sought", &schema).await.ok();
    assert_eq!((&found["id"], &found["version"]), (&registered["id"], &json!(1)));

    let other = http.post("/subjects/sought", &longs("Sought", &["c"])).await;
    // Apicurio says that the subject is unknown.
    assert_eq!(other.error(), (404, server.expects(40403, 40401)));
    assert_eq!(http.post("/subjects/unsought", &schema).await.error(), (404, 40401));
}

async fn what_is_unknown_has_a_code_of_its_own(mut http: Http, _: Server) {
    http.register("known", &longs("Known", &[])).await.ok();
    assert_eq!(http.get("/subjects/unknown/versions").await.error(), (404, 40401));
    assert_eq!(http.get("/subjects/unknown/versions/latest").await.error(), (404, 40401));
    assert_eq!(http.get("/subjects/known/versions/2").await.error(), (404, 40402));
    assert_eq!(http.get("/schemas/ids/999999").await.error(), (404, 40403));
    assert_eq!(http.get("/associations/resources/-/orders").await.status, 404);
}

async fn a_schema_that_does_not_parse_is_refused(mut http: Http, _: Server) {
    for (subject, schema) in [
        ("invalid-avro", avro(json!({"type": "record", "name": "NoFields"}))),
        ("invalid-name", record("R", json!([{"name": "a", "type": "Undefined"}]))),
        ("invalid-protobuf", proto3("message {")),
        ("invalid-json", json!({"schemaType": "JSON", "schema": "{"})),
    ] {
        assert_eq!(http.register(subject, &schema).await.error(), (422, 42201), "{subject}");
        assert_eq!(http.get(&format!("/subjects/{subject}/versions")).await.status, 404);
    }
}

async fn a_subject_may_need_escaping(mut http: Http, _: Server) {
    let escaped = "shop%2Forder%20line%3F.proto";
    http.register(escaped, &longs("Escaped", &[])).await.ok();
    let latest = http.get(&format!("/subjects/{escaped}/versions/latest")).await.ok();
    assert_eq!(latest["subject"], "shop/order line?.proto");
    assert!(http.get("/subjects").await.ok().as_array().unwrap().contains(&latest["subject"]));
}

async fn references_are_followed_and_returned(mut http: Http, _: Server) {
    http.register("address", &longs("shop.Address", &["zip"])).await.ok();
    let customer = record("shop.Customer", json!([{"name": "home", "type": "shop.Address"}]));
    let customer = referring(customer, "shop.Address", "address");
    let id = &http.register("customer", &customer).await.ok()["id"];
    let found = http.get(&format!("/schemas/ids/{id}")).await.ok();
    assert_eq!(found["references"], customer["references"]);
}

async fn the_default_level_is_backward(mut http: Http, server: Server) {
    // Apicurio checks nothing until it is told to.
    let level = server.expects("BACKWARD", "NONE");
    assert_eq!(http.get("/config").await.ok()["compatibilityLevel"], level);
    http.register("default", &longs("Default", &["a"])).await.ok();
    let added = http.register("default", &longs("Default", &["a", "b"])).await;
    assert_eq!(added.status, server.expects(409, 200));
}

async fn a_level_refuses_what_is_incompatible(mut http: Http, server: Server) {
    // Apicurio has no error code for it, and Confluent's older servers say 409.
    let refused = (409, server.expects(40901, 0));
    for (level, may_add, may_remove) in [
        ("BACKWARD", false, true),
        ("FORWARD", true, false),
        ("FULL", false, false),
        ("NONE", true, true),
    ] {
        for (fields, allowed) in [(&["a", "b", "c"][..], may_add), (&["a"], may_remove)] {
            let subject = format!("level-{level}-{}", fields.len());
            let config = format!("/config/{subject}");
            http.register(&subject, &longs("Level", &["a", "b"])).await.ok();
            // Apicurio answers 404 to NONE for a subject that has no level yet.
            http.set_level(&config, "FULL").await.ok();
            assert_eq!(http.set_level(&config, level).await.ok()["compatibility"], level);
            assert_eq!(http.get(&config).await.ok()["compatibilityLevel"], level);
            let answer = http.register(&subject, &longs("Level", fields)).await;
            match allowed {
                true => assert_eq!(answer.status, 200, "{subject}"),
                false => assert_eq!(answer.error(), refused, "{subject}"),
            }
        }
    }
}

async fn a_check_registers_nothing(mut http: Http, _: Server) {
    http.register("checked", &longs("Checked", &["a", "b"])).await.ok();
    http.set_level("/config/checked", "BACKWARD").await.ok();
    let path = "/compatibility/subjects/checked/versions/latest";
    assert_eq!(http.post(path, &longs("Checked", &["a"])).await.ok()["is_compatible"], true);
    assert_eq!(http.post(path, &longs("Checked", &["c"])).await.ok()["is_compatible"], false);
    assert_eq!(http.get("/subjects/checked/versions").await.ok(), json!([1]));
}

async fn a_transitive_level_looks_at_every_version(mut http: Http, _: Server) {
    let with_default = record("Chain", json!([{"name": "a", "type": "long", "default": 0}]));
    for (level, status) in [("BACKWARD", 200), ("BACKWARD_TRANSITIVE", 409)] {
        let subject = format!("chain-{level}");
        http.register(&subject, &longs("Chain", &[])).await.ok();
        http.set_level(&format!("/config/{subject}"), level).await.ok();
        http.register(&subject, &with_default).await.ok();
        assert_eq!(http.register(&subject, &longs("Chain", &["a"])).await.status, status);
    }
}

async fn a_protobuf_field_keeps_its_encoding(mut http: Http, _: Server) {
    let message = |fields: &str| proto3(&format!("message Kept {{ {fields} }}"));
    http.register("kept-protobuf", &message("string a = 1;")).await.ok();
    http.set_level("/config/kept-protobuf", "BACKWARD").await.ok();
    assert_eq!(http.register("kept-protobuf", &message("double a = 1;")).await.status, 409);
    http.register("kept-protobuf", &message("string a = 1; int32 b = 2;")).await.ok();
}

async fn a_json_property_keeps_its_type(mut http: Http, _: Server) {
    let closed = |properties: Value| {
        json_schema(
            json!({"type": "object", "properties": properties, "additionalProperties": false}),
        )
    };
    let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
    http.register("kept-json", &closed(json!({"a": text}))).await.ok();
    http.set_level("/config/kept-json", "BACKWARD").await.ok();
    assert_eq!(http.register("kept-json", &closed(json!({"a": number}))).await.status, 409);
    http.register("kept-json", &closed(json!({"a": text, "b": number}))).await.ok();
}

async fn a_deleted_version_leaves_the_others(mut http: Http, _: Server) {
    http.register("pruned", &longs("Pruned", &["a", "b"])).await.ok();
    http.register("pruned", &longs("Pruned", &["a"])).await.ok();
    assert_eq!(http.delete("/subjects/pruned/versions/2").await.ok(), 2);
    assert_eq!(http.get("/subjects/pruned/versions").await.ok(), json!([1]));
    assert_eq!(http.get("/subjects/pruned/versions/latest").await.ok()["version"], 1);
    assert_eq!(http.get("/subjects/pruned/versions/2").await.error(), (404, 40402));
}

async fn a_subject_is_deleted_softly_and_then_for_good(mut http: Http, server: Server) {
    let id = &http.register("deleted", &longs("Deleted", &[])).await.ok()["id"];
    let by_id = format!("/schemas/ids/{id}");
    assert_eq!(http.delete("/subjects/deleted").await.ok(), json!([1]));
    assert_eq!(http.get("/subjects/deleted/versions").await.error(), (404, 40401));
    // Apicurio has no soft delete, so records that carry the id can no longer be read.
    assert_eq!(http.get(&by_id).await.status, server.expects(200, 404));

    let for_good = http.delete("/subjects/deleted?permanent=true").await;
    assert_eq!(for_good.status, server.expects(200, 404));
    assert_eq!(http.get(&by_id).await.error(), (404, 40403));
}
