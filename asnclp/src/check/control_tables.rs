//! `CREATE CONTROL TABLES` and `DROP CONTROL TABLES`.

use qrep_common::definition::Origin;
use qrep_engines::control::State;
use qrep_engines::control::capture::Parameters;

use super::Checker;
use crate::execute::ensure_unused;
use crate::failure::{At, Located, refuse};
use crate::names;
use crate::plan::{Action, Removal, control_tables};
use crate::settings::Place;
use crate::syntax::{ControlQueues, Name, Side, Span};

/// An origin must fit a signed column.
const ORIGINS: std::ops::Range<Origin> = 1..1 << 62;

impl Checker<'_> {
    pub async fn create_capture(&mut self, place: &Place, queues: &ControlQueues, span: Span) -> Located<()> {
        self.connections.db(place).check_server(Side::Capture).await.at(span)?;
        let what = control_tables(Side::Capture, place);
        let Some(stored) = self.outlook.at(place).capture.parameters.clone() else {
            let parameters = self.new_parameters(place, queues, span).await?;
            self.add(Action::CreateCapture { place: place.clone(), parameters, is_begun: false }, span);
            return Ok(());
        };
        for (named, stored) in
            [(&queues.restart_queue, &stored.restart_queue), (&queues.admin_queue, &stored.admin_queue)]
        {
            if let Some(named) = named.as_ref().filter(|named| named.text != *stored) {
                let remedy = "Make the script agree, or run DROP CONTROL TABLES ON CAPTURE SERVER";
                return refuse(named.span, format!("{what} already exist, with queue \"{stored}\" instead. {remedy}"));
            }
        }
        if stored.state != State::New {
            return self.skip(format!("{what} already exist"), span);
        }
        self.connections.broker(place).await.at(span)?;
        self.add(Action::CreateCapture { place: place.clone(), parameters: stored, is_begun: true }, span);
        Ok(())
    }

    async fn new_parameters(&mut self, place: &Place, queues: &ControlQueues, span: Span) -> Located<Parameters> {
        let choose = |named: &Option<Name>, purpose| {
            let (queue, span) = match named {
                Some(name) => (name.text.clone(), name.span),
                None => (names::control_queue(&place.server.name, &place.schema, purpose), span),
            };
            self.check_queue_name(place, &queue, None, span).map(|()| queue)
        };
        let restart_queue = choose(&queues.restart_queue, "restart")?;
        let admin_queue = choose(&queues.admin_queue, "admin")?;
        if restart_queue == admin_queue {
            return refuse(span, format!("RESTARTQ and ADMINQ are both {admin_queue}. Give them different names"));
        }
        self.check_queue_is_empty(place, &restart_queue, "RESTARTQ", span).await?;
        let origin = fastrand::u64(ORIGINS);
        Ok(Parameters { origin, restart_queue, admin_queue, run: 0, state: State::New, cause: String::new() })
    }

    pub async fn create_apply(&mut self, place: &Place, span: Span) -> Located<()> {
        self.connections.db(place).check_server(Side::Apply).await.at(span)?;
        if self.outlook.at(place).apply.are_complete {
            return self.skip(format!("{} already exist", control_tables(Side::Apply, place)), span);
        }
        self.add(Action::CreateApply(place.clone()), span);
        Ok(())
    }

    pub async fn drop_control_tables(&mut self, place: &Place, side: Side, span: Span) -> Located<()> {
        let control = self.outlook.at(place);
        let mut removal = Removal { place: place.clone(), side, send_queues: Vec::new(), queues: Vec::new() };
        match side {
            Side::Capture if control.capture.exist => {
                for queue in &control.capture.queues {
                    removal.send_queues.push(queue.map.send_queue.clone());
                    removal.queues.push(queue.map.receive_queue.clone());
                }
                if let Some(parameters) = &control.capture.parameters {
                    removal.queues.extend([parameters.restart_queue.clone(), parameters.admin_queue.clone()]);
                }
            }
            Side::Apply if control.apply.exist => {
                removal.queues.extend(control.apply.queues.iter().map(|queue| queue.name.clone()));
            }
            _ => return self.skip(format!("{} do not exist", control_tables(side, place)), span),
        }
        ensure_unused(self.connections.db(place), &removal, false).await.at(span)?;
        if !removal.queues.is_empty() {
            self.connections.broker(place).await.at(span)?;
        }
        self.add(Action::DropControlTables(removal), span);
        Ok(())
    }
}
