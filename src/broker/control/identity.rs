//! The file that says whose data directory this is.

use std::path::PathBuf;

use uuid::Uuid;

use crate::broker::Broker;
use crate::cluster::METADATA_GROUP;
use crate::peer::Identity;
use crate::storage::{DataDir, sealed_file};

impl Broker {
    /// Reads the identity, or makes one for a directory that has no logs.
    pub(super) async fn load_identity(&self) -> Result<Identity, String> {
        let (node_id, dir) = (self.options.node_id, self.options.data_dir.display());
        let stored = sealed_file::read_value(&*self.runtime.env.disk, &self.identity_stem()).await;
        let stored: Option<Identity> = stored.map_err(|error| error.to_string())?;
        let files = self.store().groups_with_files();
        let has_logs = self.store().log(METADATA_GROUP).is_some()
            || !files.map_err(|error| error.to_string())?.is_empty();
        match stored {
            Some(stored) if stored.node_id != node_id => Err(format!(
                "{dir} belongs to broker {0}, not {node_id}: give --node-id {0}, or another --data-dir",
                stored.node_id
            )),
            Some(stored) if has_logs || stored.cluster_id.is_none() => Ok(stored),
            None if has_logs => Err(format!(
                "{dir} holds logs but no identity.a: restore that file, or choose another --data-dir"
            )),
            // Logs that have vanished make it another disk: its replicas have forgotten their votes.
            _ => {
                let identity = Identity {
                    node_id,
                    disk_id: Uuid::new_v4(),
                    cluster_id: None,
                };
                self.save_identity(&identity).await.map(|()| identity)
            }
        }
    }

    pub(super) async fn save_identity(&self, identity: &Identity) -> Result<(), String> {
        let contents = postcard::to_io(identity, sealed_file::begin()).expect("writing to memory");
        let (stem, contents) = (self.identity_stem(), sealed_file::seal(contents));
        let written = sealed_file::write(&*self.runtime.env.disk, &stem, &contents).await;
        written.map_err(|error| error.to_string())
    }

    fn identity_stem(&self) -> PathBuf {
        DataDir::new(&self.options.data_dir).identity_stem()
    }
}
