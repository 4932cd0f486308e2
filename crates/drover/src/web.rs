//! Running the web server beside a controller, as its configuration's `[rest]` table says.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use drover_config::Config;
use drover_web::Server;

use crate::local::files;
use crate::output::shown;

pub fn added_to(
    mut controller: drover_controller::Config,
    file: PathBuf,
) -> Result<drover_controller::Config> {
    let server = Arc::new(Server::new(controller.door.clone(), controller.sharing.is_some()));
    configure(&server, &file)?;
    let (reloaded, read_settings) = (Arc::clone(&server), controller.read_settings);
    controller.read_settings = Arc::new(move || {
        let settings = read_settings()?;
        configure(&reloaded, &file).map(|()| settings).map_err(|error| format!("{error:#}"))
    });
    controller.on_leading =
        Box::new(move |leads| server.set_leading(leads).map_err(std::io::Error::other));
    Ok(controller)
}

fn configure(server: &Server, file: &Path) -> Result<()> {
    let text = files::read_if_present(file)?.unwrap_or_default();
    let config = Config::parse(&text, None).with_context(|| shown(file).to_string())?;
    Ok(server.configure(config.host.rest)?)
}
