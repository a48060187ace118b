//! Servers in containers, for machines that have a Docker engine.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use testcontainers::runners::SyncRunner;
use testcontainers::{ContainerRequest, GenericImage};

use super::process::Janitor;

/// Whether servers run in containers.
pub(super) fn chosen() -> bool {
    static CHOSEN: LazyLock<bool> = LazyLock::new(|| match env::var("SEMEL_TEST_SERVERS").as_deref() {
        Ok("docker") => true,
        Ok("local") => false,
        Ok(other) => panic!("SEMEL_TEST_SERVERS is {other:?}; set it to \"docker\" or \"local\", or unset it"),
        Err(_) => engine_is_set_up() && Command::new("docker").arg("info").output().is_ok_and(|o| o.status.success()),
    });
    *CHOSEN
}

/// Whether there is an engine where testcontainers looks for one.
fn engine_is_set_up() -> bool {
    let under = |variable, path| env::var_os(variable).is_some_and(|dir| PathBuf::from(dir).join(path).exists());
    env::var_os("DOCKER_HOST").is_some()
        || Path::new("/var/run/docker.sock").exists()
        || under("XDG_RUNTIME_DIR", ".docker/run/docker.sock")
        || under("HOME", ".docker/run/docker.sock")
        || under("HOME", ".docker/desktop/docker.sock")
}

/// A container that is removed when this value is dropped or this process ends.
pub(super) struct Container {
    container: testcontainers::Container<GenericImage>,
    _janitor: Janitor,
}

impl Container {
    pub(super) fn run(request: ContainerRequest<GenericImage>) -> Container {
        let container = request.start().expect("starting a container (SEMEL_TEST_SERVERS=local does without)");
        Container { _janitor: Janitor::new(r#"docker rm --force --volumes "$0""#, container.id()), container }
    }

    /// Stops the container, and kills it once `grace_seconds` have passed.
    pub(super) fn stop(&self, grace_seconds: i32) {
        self.container.stop_with_timeout(Some(grace_seconds)).expect("stopping a container");
    }

    pub(super) fn start(&self) {
        self.container.start().expect("starting a container again");
    }

    /// What the container printed, if it has ended.
    pub(super) fn last_words(&self) -> Option<String> {
        if self.container.is_running().expect("asking after a container") {
            return None;
        }
        let printed = [self.container.stdout_to_vec(), self.container.stderr_to_vec()].map(Result::unwrap_or_default);
        Some(String::from_utf8_lossy(&printed.concat()).into_owned())
    }
}

/// Removes a Docker network that testcontainers had no chance to, once its containers have gone.
pub(super) fn network_janitor(network: &str) -> Janitor {
    Janitor::new(r#"(sleep 5; docker network rm "$0") &"#, network)
}
