//! Reading and changing ACLs and quotas.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use super::{Broker, Caller, Operation, Resource, on_accepted};
use crate::access::{Acl, AclFilter, Identity, QuotaChange, Quotas};
use crate::cluster::{Command, Outcome};
use crate::error::{ErrorCode, Refusal};

type Result<T> = std::result::Result<T, Refusal>;

/// These bound the work of one request. A filter may have to look at every ACL.
const CHANGES_MAX: usize = 10_000;
const FILTERS_MAX: usize = 1000;
/// An ACL takes up to 1 KiB, and together they may take a sixteenth of the budget.
const BUDGET_BYTES_PER_ACL: usize = 16 << 10;
/// How many of a request's changes the log spells out.
const LOGGED_MAX: usize = 20;

impl Broker {
    pub fn describe_acls(&self, caller: &Caller, filter: Result<AclFilter>) -> Result<Vec<Acl>> {
        self.authorize_for_acls(caller, Operation::Describe)?;
        Ok(self.catalog().acls().matching(&filter?))
    }

    pub async fn create_acls(
        self: &Rc<Self>,
        caller: &Caller,
        acls: Vec<Result<Acl>>,
    ) -> Vec<Result<()>> {
        let verdict = (self.authorize_for_acls(caller, Operation::Alter))
            .and(check_count(acls.len(), CHANGES_MAX));
        let mut count = self.catalog().acls().count();
        let check = |acl| {
            let acl: Acl = verdict.clone().and(acl)?;
            acl.check()?;
            self.check_acl_room(count)?;
            count += 1;
            Ok(acl)
        };
        let acls = acls.into_iter().map(check).collect();
        self.apply_rules(caller, "added ACLs", acls, Command::CreateAcl)
            .await
    }

    /// Returns what each filter removed.
    pub async fn delete_acls(
        self: &Rc<Self>,
        caller: &Caller,
        filters: Vec<Result<AclFilter>>,
    ) -> Vec<Result<Vec<Acl>>> {
        let verdict = (self.authorize_for_acls(caller, Operation::Alter))
            .and(check_count(filters.len(), FILTERS_MAX));
        let commands =
            (filters.into_iter()).map(|it| verdict.clone().and(it).map(Command::DeleteAcls));
        let removed = |outcome| match outcome {
            Outcome::DeletedAcls(acls) => acls,
            other => unreachable!("deleting ACLs gave {other:?}"),
        };
        let outcomes = on_accepted(commands.collect(), async |it| {
            self.change_everywhere(it).await
        });
        let results = Vec::from_iter(outcomes.await.into_iter().map(|it| it.map(removed)));
        log_changes(caller, "removed ACLs", results.iter().flatten().flatten());
        results
    }

    pub fn describe_quotas(&self, caller: &Caller) -> Result<Arc<Quotas>> {
        self.authorize(caller, Operation::DescribeConfigs, Resource::Cluster)?;
        Ok(self.catalog().quotas().clone())
    }

    pub async fn alter_quotas(
        self: &Rc<Self>,
        caller: &Caller,
        changes: Vec<Result<QuotaChange>>,
        validate_only: bool,
    ) -> Vec<Result<()>> {
        let verdict = (self.authorize(caller, Operation::AlterConfigs, Resource::Cluster))
            .and(check_count(changes.len(), CHANGES_MAX));
        let mut trial = self.catalog().quotas().clone();
        let changes = changes.into_iter().map(|change| {
            let change = verdict.clone().and(change)?;
            Arc::make_mut(&mut trial).apply(change.clone())?;
            Ok(change)
        });
        if validate_only {
            return changes.map(|it| it.map(drop)).collect();
        }
        self.apply_rules(caller, "set quotas", changes.collect(), Command::AlterQuota)
            .await
    }

    /// Tools take this error to mean a broker without an authorizer, and carry on.
    fn authorize_for_acls(&self, caller: &Caller, operation: Operation) -> Result<()> {
        if caller.identity == Identity::Unchecked {
            let cause =
                "ACLs need authentication: start the broker with --admin-password-file or --admins";
            return Err(Refusal::new(ErrorCode::SecurityDisabled, cause));
        }
        self.authorize(caller, operation, Resource::Cluster)
    }

    /// Every broker is taken to have as much memory as this one.
    fn check_acl_room(&self, count: usize) -> Result<()> {
        let count_max = self.budget_bytes() / BUDGET_BYTES_PER_ACL;
        if count >= count_max {
            let cause = format!(
                "the broker has memory for {count_max} ACLs: remove some, or raise its --memory"
            );
            return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
        }
        Ok(())
    }

    /// Makes the changes that have not been refused, and logs who made them.
    pub(super) async fn apply_rules<T: Clone + Display>(
        self: &Rc<Self>,
        caller: &Caller,
        deed: &str,
        rules: Vec<Result<T>>,
        command: fn(T) -> Command,
    ) -> Vec<Result<()>> {
        let apply = async |rules: Vec<T>| {
            let outcomes = self
                .change_everywhere(rules.iter().cloned().map(command).collect())
                .await;
            let applied = rules.iter().zip(&outcomes).filter(|it| it.1.is_ok());
            log_changes(caller, deed, applied.map(|it| it.0));
            outcomes.into_iter().map(|it| it.map(drop)).collect()
        };
        on_accepted(rules, apply).await
    }

    /// Also gives the other live brokers a moment to act on the changes.
    async fn change_everywhere(self: &Rc<Self>, commands: Vec<Command>) -> Vec<Result<Outcome>> {
        let outcomes = self.change_metadata(commands).await;
        self.await_spread(Vec::new()).await;
        outcomes
    }
}

fn log_changes(caller: &Caller, deed: &str, mut changes: impl Iterator<Item: Display>) {
    let mut shown = Vec::from_iter(changes.by_ref().take(LOGGED_MAX).map(|it| it.to_string()));
    if let more @ 1.. = changes.count() {
        shown.push(format!("and {more} more"));
    }
    if !shown.is_empty() {
        tracing::info!("user {:?} {deed}: {}", caller.name(), shown.join("; "));
    }
}

fn check_count(count: usize, count_max: usize) -> Result<()> {
    if count > count_max {
        let cause = format!("ask for at most {count_max} of these at once");
        return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
    }
    Ok(())
}
