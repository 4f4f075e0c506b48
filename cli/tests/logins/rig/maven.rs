//! Downloads from Maven Central, kept in cargo's folder for tests.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tokio::sync::Mutex;

use super::programs::run;

/// A class path with `GROUP:NAME:VERSION` and all that it needs.
pub(crate) async fn class_path(artifact: &str) -> String {
    let [group, name, version] = artifact.split(':').collect::<Vec<_>>().try_into().unwrap();
    let dependency = format!(
        "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>\
         <version>{version}</version></dependency>"
    );
    let goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"];
    fetch(artifact, &dependency, goal).await + "/*"
}

/// The path of `GROUP:NAME:VERSION:TYPE` alone.
#[cfg(feature = "keycloak")]
pub(crate) async fn file(artifact: &str) -> String {
    let folder = fetch(artifact, "", ["dependency:copy", &format!("-Dartifact={artifact}")]).await;
    fs::read_dir(folder).unwrap().next().unwrap().unwrap().path().display().to_string()
}

/// The folder appears in one step, so if it is there it is whole.
async fn fetch(artifact: &str, dependency: &str, goal: [&str; 2]) -> String {
    // Two runs of Maven must not write to its repository at once.
    static TURN: Mutex<()> = Mutex::const_new(());
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = cache.join(artifact.replace(':', "-"));
    let _turn = TURN.lock().await;
    if !folder.is_dir() {
        let work = TempDir::new_in(cache).unwrap();
        let [pom, files] = ["pom.xml", "files"].map(|name| work.path().join(name));
        let project = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>ottla</groupId>\
             <artifactId>logins</artifactId><version>1</version><packaging>pom</packaging>\
             <dependencies>{dependency}</dependencies></project>"
        );
        fs::write(&pom, project).unwrap();
        let (pom, output) =
            (pom.to_str().unwrap(), format!("-DoutputDirectory={}", files.display()));
        run(&["mvn", "--batch-mode", "--quiet", "-f", pom, goal[0], goal[1], &output], &[]).await;
        let moved = fs::rename(files, &folder);
        assert!(folder.is_dir(), "{moved:?}");
    }
    folder.display().to_string()
}
