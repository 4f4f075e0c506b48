//! Deleting topics.

use ottla_codec::messages::DeleteTopicsRequest;

use super::sizes::Size;
use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target, named, only};
use crate::admin::metadata::View;
use crate::base::error::{Result, check_code};
use crate::cluster::wire::in_order;
use crate::net::wire_string;

impl Admin {
    /// Deletes a topic and its records.
    ///
    /// If it is missing, the error's kind is [`UnknownTopic`](crate::ErrorKind::UnknownTopic). That
    /// is also the result when the reply to a first attempt, which did delete it, was lost. If the
    /// future is dropped, the topic may or may not be deleted.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        only(self.delete_topics([topic]).await)
    }

    /// [`delete_topic`](Self::delete_topic) for several topics.
    ///
    /// If the future is dropped, each may or may not be deleted.
    #[must_use = "each topic has its own result"]
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        let deletions = named(topics, Deletion);
        let results = self.run(&deletions).await;
        let sizes = deletions.iter().zip(&results);
        let sizes = sizes.filter_map(|(it, size)| Some((it.0.as_str(), *size.as_ref().ok()?)));
        self.wait_for_sizes(sizes.collect()).await;
        results.into_iter().map(|result| result.map(drop)).collect()
    }
}

struct Deletion(String);

impl Item for Deletion {
    type Output = Size;
    const WHAT: &'static str = "delete the topic";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, topics: &[&Self]) -> Answers<Size> {
        let names = Vec::from_iter(topics.iter().map(|topic| topic.0.as_str()));
        let before = View::of(link, names.iter().copied().collect()).await?;
        let request = DeleteTopicsRequest::default()
            .with_topic_names(names.iter().map(|name| wire_string(name).into()).collect())
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        let answers = reply.responses.iter().filter_map(|it| {
            let name = it.name.as_ref()?.as_str();
            let size = Size::Deleted(before.topic(name).ok().and_then(|topic| topic.id()));
            Some((name, check_code(it.error_code, it.error_message.as_deref()).map(|()| size)))
        });
        Ok(in_order(names.into_iter(), answers))
    }
}
