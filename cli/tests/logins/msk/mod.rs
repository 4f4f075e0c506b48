//! MSK's IAM login, on mocks alone.
//!
//! A client in this process always has a region and a function for its credentials, so it looks at
//! no variable and no file. The usual places are tried only in processes whose environment the test
//! has made, with every endpoint on loopback.

mod function;
mod java;
mod judge;
mod places;

use ottla::security::{AwsCredentials, MskIam};

const REGION: &str = "eu-west-1";

/// Each key's secret follows from its id.
fn secret(id: &str) -> String {
    format!("{id}/up+secret")
}

fn fixed(key: AwsCredentials) -> MskIam {
    MskIam::new().region(REGION).credentials(move || std::future::ready(Ok(key.clone())))
}
