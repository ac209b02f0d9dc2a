//! Tables that outside engines create, load and commit to in Iceberg's own terms.

use lakewarden_formats::iceberg::{self, Metadata, TableChanges};
use lakewarden_formats::{At, Definition, Format};
use lakewarden_storage::Location;

use crate::authorize::Need;
use crate::commit::{Content, Proposal, Terms, Ticket};
use crate::ids::CommitId;
use crate::{Caller, Catalog, Error, Name, NewTable, Outcome, Result, Table, TableRef};

impl Table {
    /// The current metadata file. For an Iceberg client, a table of another format does not exist.
    pub fn iceberg_metadata(&self) -> Result<&Location> {
        self.root.metadata.as_ref().ok_or_else(|| {
            let message =
                format!("{} is a {} table, which Iceberg REST does not serve.", self.object.name, self.format());
            Error { message, ..self.object.name.not_found() }
        })
    }
}

impl Catalog {
    pub async fn create_iceberg(&self, caller: &Caller, name: &Name, table: iceberg::NewTable) -> Result<Metadata> {
        let new = NewTable { name: name.clone(), format: Format::Iceberg, location: None };
        let staged = self.stage_table(caller, &new).await?;
        let (metadata, definition) = Metadata::first(&staged.log().root, table)?;
        self.propose(&staged.ticket, 0, &metadata, definition).await?;
        Ok(metadata)
    }

    pub async fn load_iceberg(&self, caller: &Caller, name: &Name) -> Result<Metadata> {
        self.current_metadata(&self.find_table(caller, name, Need::SELECT).await?).await
    }

    /// If another commit wins the version, the requirements are checked and the updates applied again.
    pub async fn commit_iceberg(&self, caller: &Caller, name: &Name, changes: &TableChanges) -> Result<Metadata> {
        let mut ticket = self.ticket(caller, &TableRef::Name(name.clone()), &[Need::WRITE], At::Latest).await?;
        for _ in Outcome::attempts() {
            let (root, current) = (&ticket.table.root, self.current_metadata(&ticket.table).await?);
            let (next, definition) = current.next(&root.location, root.head + 1, changes)?;
            if self.propose(&ticket, root.head + 1, &next, definition).await? {
                return Ok(next);
            }
            ticket.table = Table::load(&mut self.db.read("head").await?, &ticket.table.object).await?;
        }
        Err(Outcome::gave_up())
    }

    async fn current_metadata(&self, table: &Table) -> Result<Metadata> {
        Metadata::read(&self.storage, table.iceberg_metadata()?).await
    }

    async fn propose(
        &self,
        ticket: &Ticket,
        version: i64,
        metadata: &Metadata,
        definition: Definition,
    ) -> Result<bool> {
        self.storage.create(&metadata.location, metadata.json.clone()).await?;
        let proposal = Proposal {
            id: CommitId::fresh(),
            version,
            content: Content::MetadataFile(&metadata.location),
            definition: Some(definition).filter(|definition| *definition != ticket.table.definition),
            references: vec![metadata.location.clone()],
            shortens_retention: false,
            resets_comment: false,
            terms: Terms::default(),
        };
        self.admit(ticket, &proposal).await
    }
}
