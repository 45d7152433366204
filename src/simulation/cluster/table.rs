//! A compacted partition used as a table, of which every replica must give the same account.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use crate::error::Refusal;
use crate::partition::{Partition, Portion};
use crate::record::{self, BatchBuilder, Compression, Offset, Sequence};
use crate::simulation::{Label, World};

const KEYS: u64 = 24;

/// A key, and its value unless it is deleted.
type Row = (Vec<u8>, Option<Vec<u8>>);

/// Has one idempotent producer that repeats a batch until it is acknowledged.
pub struct Table {
    world: Rc<World>,
    /// By offset. The last ones are in `unacknowledged`, if there is such a batch.
    history: RefCell<Vec<Row>>,
    unacknowledged: RefCell<Option<(Bytes, Offset)>>,
}

impl Table {
    pub fn new(world: &Rc<World>) -> Rc<Self> {
        Rc::new(Self {
            world: world.clone(),
            history: RefCell::default(),
            unacknowledged: RefCell::default(),
        })
    }

    pub async fn write(&self, partition: &Partition) -> Result<(), Refusal> {
        let next = self
            .unacknowledged
            .borrow_mut()
            .get_or_insert_with(|| self.new_batch())
            .clone();
        let offset = partition.outcome(partition.append(next.0.clone())?).await?;
        assert_eq!(offset, next.1, "a batch was lost or repeated");
        self.unacknowledged.borrow_mut().take_if(|it| *it == next);
        Ok(())
    }

    /// Checks that replaying an idle replica, which is up to date, gives each key its last value.
    pub async fn audit(&self, partition: &Partition) -> Result<(), Refusal> {
        let (mut offset, mut rows, mut scratch) = (Offset(0), Vec::new(), Vec::new());
        while offset < partition.high_watermark() {
            let fetched = partition.read(offset, Portion::up_to(8 << 10)).await?;
            for (_, batch) in fetched.batches.iter().flat_map(|it| record::batches(it)) {
                for record in record::records(batch, &mut scratch).unwrap() {
                    let record = record.unwrap();
                    let row = (record.key.unwrap().to_vec(), record.value.map(Vec::from));
                    assert_eq!(row, self.history.borrow()[record.offset.0 as usize]);
                    rows.push(row);
                }
            }
            offset = fetched.next_offset;
        }
        assert!(
            replay(rows) == replay(self.history.borrow().clone()),
            "a key has changed"
        );
        Ok(())
    }

    fn new_batch(&self) -> (Bytes, Offset) {
        let (world, mut history, mut builder) =
            (&self.world, self.history.borrow_mut(), BatchBuilder::new());
        let sequence = Sequence {
            producer_id: 1,
            producer_epoch: 0,
            base_sequence: history.len() as i32,
        };
        for _ in 0..world.size(1..=4) {
            let key = world.number(..KEYS).to_string().into_bytes();
            let label = Label(history.len() as u32).to_bytes();
            let value =
                (!world.one_in(3)).then(|| [&label[..], &vec![b'.'; world.size(..300)]].concat());
            builder.push(world.clock.unix_ms(), Some(&key), value.as_deref(), &[]);
            history.push((key, value));
        }
        (
            builder.finish(Compression::None, sequence),
            Offset(sequence.base_sequence.into()),
        )
    }
}

fn replay(rows: Vec<Row>) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
    let mut table = BTreeMap::from_iter(rows);
    table.retain(|_, value| value.is_some());
    table
}
