//! The record of 20 fields.

pub const AVRO: &str = include_str!("order.avsc");
pub const PROTO: &str = include_str!("order.proto");

#[derive(Clone, PartialEq, prost::Message, serde::Serialize, serde::Deserialize)]
pub struct Order {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    customer: String,
    #[prost(string, tag = "3")]
    email: String,
    #[prost(string, tag = "4")]
    country: String,
    #[prost(string, tag = "5")]
    currency: String,
    #[prost(string, tag = "6")]
    status: String,
    #[prost(int64, tag = "7")]
    created: i64,
    #[prost(int64, tag = "8")]
    updated: i64,
    #[prost(int64, tag = "9")]
    cents: i64,
    #[prost(int64, tag = "10")]
    tax_cents: i64,
    #[prost(int32, tag = "11")]
    quantity: i32,
    #[prost(int32, tag = "12")]
    warehouse: i32,
    #[prost(int32, tag = "13")]
    priority: i32,
    #[prost(double, tag = "14")]
    weight: f64,
    #[prost(double, tag = "15")]
    discount: f64,
    #[prost(bool, tag = "16")]
    is_gift: bool,
    #[prost(bool, tag = "17")]
    is_paid: bool,
    #[prost(string, optional, tag = "18")]
    coupon: Option<String>,
    #[prost(int64, optional, tag = "19")]
    shipped: Option<i64>,
    #[prost(int64, repeated, tag = "20")]
    item_ids: Vec<i64>,
}

pub fn sample() -> Order {
    Order {
        id: "7f9c24e8-3b12-4fef-91e0-56a2d5a246ec".into(),
        customer: "customer-48213".into(),
        email: "buyer@shop.example".into(),
        country: "NL".into(),
        currency: "EUR".into(),
        status: "CONFIRMED".into(),
        created: 1_790_000_000_000,
        updated: 1_790_000_360_000,
        cents: 129_900,
        tax_cents: 22_545,
        quantity: 3,
        warehouse: 214,
        priority: 2,
        weight: 4.25,
        discount: 0.1,
        is_gift: false,
        is_paid: true,
        coupon: Some("WINTER10".into()),
        shipped: None,
        item_ids: vec![100_231, 100_987, 204_113],
    }
}

/// The schema of an older writer: the same, with a field that the reader has dropped.
pub fn older_avro() -> String {
    AVRO.replace("\"fields\": [", r#""fields": [{"name": "fax", "type": "string"},"#)
}
