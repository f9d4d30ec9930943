import shlex
from html.parser import HTMLParser

import pytest

from pipeline.core.config.receivers import EmailReceiver, Receiver
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels import errors
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.command import hostwatch
from tests.support.messages import HOSTILE, START, STOP, back, down, filled_with, lost, overdue, storm
from tests.support.smtp_server import HANG, HANG_UP, SmtpServer

ANA, BO, CY = "ana@example.com", "bo@example.com", "cy@example.com"
BUILT_IN = Templates({})


@pytest.fixture
def smtp(monkeypatch):
    with SmtpServer() as server:
        monkeypatch.setenv("SSL_CERT_FILE", server.ca_file)
        yield server


def mailer(smtp, templates=BUILT_IN, **changes):
    config = {"to": ANA, "sender": "watch@example.com", "host": "127.0.0.1", "tls": smtp.tls} | changes
    return open_channel(Receiver(email=EmailReceiver(port=smtp.port, **config)), templates)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [""], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag != "span":
            self.texts.append("")
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts[-1] += data

    def handle_endtag(self, tag):
        if tag != "span":
            self.texts.append("")


def test_an_alert_arrives_as_text_and_html(smtp):
    wording = down().wording
    channel = mailer(smtp, to=(f"Núñez, Ana <{ANA}>", BO), sender="Host watch <watch@example.com>")
    assert channel.send(Send(down())).result is Result.SENT
    [mail] = smtp.mails
    assert (mail.sender, mail.recipients) == ("watch@example.com", [ANA, BO])
    assert [to.display_name for to in mail.message["To"].addresses] == ["Núñez, Ana", ""]
    assert mail.subject == "[CRITICAL] ledger-3 is down: host error, Local SSD data at risk"
    assert mail.text.startswith(f"{wording.title}\n{wording.subtitle}\n\n{wording.lines[0]}\n")
    assert f"\n  {STOP}\n  {START}\n" in mail.text
    assert {wording.subtitle, *wording.lines, STOP, START} <= set(Page(mail.html).texts)
    assert Page(mail.html).links == [link.url for link in wording.links]


def test_revisions_thread_and_only_the_tag_of_the_subject_changes(smtp):
    thread = mailer(smtp).send(Send(down())).thread
    for message in (overdue(), back()):
        thread = mailer(smtp).send(Send(message, thread=thread)).thread
    first, second, third = (mail.message for mail in smtp.mails)
    assert third["Subject"] == "[RESOLVED] ledger-3 is down: host error, Local SSD data at risk"
    assert second["Subject"] == first["Subject"]
    assert smtp.mails[2].text.startswith("RESOLVED  ledger-3 is back")
    assert len({mail["Message-ID"] for mail in (first, second, third)}) == 3
    assert first["In-Reply-To"] is None
    for later in (second, third):
        assert later["In-Reply-To"] == first["Message-ID"]
        assert later["References"].split() == [first["References"], first["Message-ID"]]


def test_a_subject_does_not_say_at_risk_of_data_that_is_lost(smtp):
    thread = {}
    for message in (down(), lost(down(revision=2)), lost(back())):
        thread = mailer(smtp).send(Send(message, thread=thread)).thread
    assert [mail.subject for mail in smtp.mails] == [
        "[CRITICAL] ledger-3 is down: host error, Local SSD data at risk",
        "[CRITICAL] ledger-3 is down: host error, Local SSD data lost",
        "[RESOLVED] ledger-3 is down: host error, Local SSD data lost",
    ]
    assert smtp.mails[2].message["In-Reply-To"] == smtp.mails[0].message["Message-ID"]


def test_a_repeat_has_the_same_id_and_another_alert_another_thread(smtp):
    for message in (down(), down(), down(alert_id="other")):
        mailer(smtp).send(Send(message))
    first, repeat, other = (mail.message for mail in smtp.mails)
    assert first["Message-ID"] == repeat["Message-ID"] != other["Message-ID"]
    assert first["References"] != other["References"]


def test_a_long_domain_leaves_the_references_readable(smtp):
    channel = mailer(smtp, sender=f"watch@{'long-name.' * 8}example.com")
    channel.send(Send(back(), thread=channel.send(Send(down())).thread))
    assert smtp.mails[1].raw.count(smtp.mails[0].message["Message-ID"].encode()) == 2


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_it_logs_in_over_verified_tls(monkeypatch, tls):
    with SmtpServer(tls, login=("watch", "right")) as smtp:
        monkeypatch.setenv("SSL_CERT_FILE", smtp.ca_file)
        outcomes = []
        for password in ("wrong", "rïght", "right"):
            monkeypatch.setenv("PASSWORD", password)
            outcomes.append(mailer(smtp, username="watch", password="env:PASSWORD").send(Send(down())))
    assert [(outcome.result, outcome.reason) for outcome in outcomes] == [
        (Result.GIVE_UP, "the mail server refused the login with 535"),
        (Result.GIVE_UP, "the SMTP username and password must be ASCII"),
        (Result.SENT, ""),
    ]
    assert [mail.encrypted for mail in smtp.mails] == [True]


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.test", True)])
def test_a_bad_certificate_gets_no_mail(monkeypatch, tls, name, trusted):
    with SmtpServer(tls, certified_name=name) as smtp:
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", smtp.ca_file)
        outcome = mailer(smtp).send(Send(down()))
    assert (outcome.result, smtp.mails) == (Result.GIVE_UP, [])
    assert outcome.reason.startswith("the certificate of the mail server is not trusted")


def test_mail_goes_in_the_clear_only_when_asked_to():
    with SmtpServer("none") as smtp:
        outcome = mailer(smtp, tls="starttls").send(Send(down()))
        assert (outcome.result, smtp.mails) == (Result.GIVE_UP, [])
        assert "STARTTLS" in outcome.reason
        assert mailer(smtp).send(Send(down())).result is Result.SENT


@pytest.mark.parametrize("step", ["MAIL", ANA, "DATA"])
@pytest.mark.parametrize(
    ("reply", "result", "reason"),
    [
        ("451 4.3.0 Try later", Result.RETRY, "451 4.3.0 Try later"),
        ("554 5.7.1 Not today", Result.GIVE_UP, "554 5.7.1 Not today"),
        (HANG_UP, Result.RETRY, "no answer from the mail server"),
    ],
)
def test_a_fault_ends_the_one_attempt(smtp, step, reply, result, reason):
    smtp.fail(step, reply)
    outcome = mailer(smtp).send(Send(down()))
    assert (outcome.result, outcome.thread, smtp.mails) == (result, {}, [])
    assert reason in outcome.reason


def test_a_silent_server_times_out(smtp, monkeypatch):
    monkeypatch.setattr(errors, "TIMEOUT", 0.3)
    smtp.fail("DATA", HANG)
    outcome = mailer(smtp).send(Send(down()))
    assert (outcome.result, outcome.reason) == (Result.RETRY, "no answer from the mail server: timed out")


@pytest.mark.parametrize("goodbye", [HANG_UP, "421 Closing"])
def test_a_fault_after_acceptance_is_still_a_delivery(smtp, goodbye):
    smtp.fail("QUIT", goodbye)
    assert mailer(smtp).send(Send(down())).result is Result.SENT


def test_only_deferred_addresses_are_tried_again(smtp):
    channel = mailer(smtp, to=(ANA, BO, CY))
    smtp.fail(BO, "450 4.2.0 Greylisted")
    smtp.fail(CY, "550 5.1.1 No such user")
    first = channel.send(Send(down()))
    assert (first.result, first.reason) == (
        Result.RETRY,
        f"the mail server deferred {BO}: 450 4.2.0 Greylisted",
    )
    assert first.refused == f"the mail server refused {CY}: 550 5.1.1 No such user"

    smtp.fail("DATA", HANG_UP)
    second = channel.send(Send(down(), thread=first.thread, progress=first.progress))
    third = channel.send(Send(down(), thread=first.thread, progress=second.progress))
    assert (second.result, third.result, third.refused) == (Result.RETRY, Result.SENT, "")
    assert [mail.recipients for mail in smtp.mails] == [[ANA], [BO]]
    assert len({mail.message["Message-ID"] for mail in smtp.mails}) == 1


@pytest.mark.parametrize("step", [BO, "DATA"])
def test_an_alert_that_reached_someone_is_sent_though_the_rest_is_refused(smtp, step):
    channel = mailer(smtp, to=(ANA, BO))
    smtp.fail(BO, "450 Greylisted")
    progress = channel.send(Send(down())).progress
    smtp.fail(step, "550 Gone")
    outcome = channel.send(Send(down(), progress=progress))
    assert (outcome.result, outcome.refused) == (Result.SENT, f"the mail server refused {BO}: 550 Gone")


def test_after_a_421_midway_everyone_is_tried_again(smtp):
    channel = mailer(smtp, to=(ANA, BO, CY))
    smtp.fail(BO, "421 4.3.2 Shutting down")
    first = channel.send(Send(down()))
    assert (first.result, smtp.mails) == (Result.RETRY, [])
    channel.send(Send(down(), progress=first.progress))
    assert [mail.recipients for mail in smtp.mails] == [[ANA, BO, CY]]


@pytest.mark.parametrize("text", [HOSTILE, "x\r\nBcc: b@evil.test\r\n.\r\nQUIT", "é\x85\u2028\x1b[2J\0😀"])
def test_hostile_fields_add_no_header_and_no_markup(smtp, text):
    for message in (down(), filled_with(text)):
        assert mailer(smtp).send(Send(message)).result is Result.SENT
    clean, hostile = smtp.mails
    assert (hostile.recipients, hostile.message.keys()) == ([ANA], clean.message.keys())
    assert hostile.subject.isprintable()
    assert hostile.raw.isascii()
    assert Page(hostile.html).tags == Page(clean.html).tags
    assert Page(hostile.html).links == ["https://example.com/?a=1&b=2"]


def test_hostile_text_and_commands_read_as_they_were_written(smtp):
    mailer(smtp).send(Send(filled_with(HOSTILE)))
    for shown in (Page(smtp.mails[0].html).texts, map(str.strip, smtp.mails[0].text.splitlines())):
        assert {HOSTILE, f"echo {shlex.quote(HOSTILE)}"} <= set(shown)


@pytest.mark.parametrize("message", [storm(10_000), filled_with("x" * 1_000_000)])
def test_a_mail_stays_small(smtp, message):
    assert mailer(smtp).send(Send(message)).result is Result.SENT
    assert len(smtp.mails[0].raw) < 100_000
    assert max(map(len, smtp.mails[0].raw.splitlines())) <= 998


def test_overrides_are_used_and_a_broken_one_loses_nothing(smtp, caplog):
    templates = Templates({"email/subject.txt.j2": "{{ status }}\n{{ steps[0].purpose }}\n"})
    for message in (down(), back()):
        mailer(smtp, templates).send(Send(message))
    assert [mail.subject for mail in smtp.mails] == [
        "CRITICAL To give up the data and restart sooner:",
        "[RESOLVED] ledger-3 is back after 71 min",
    ]
    assert "template email/subject.txt.j2, line 2" in caplog.text


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("host: '127.0.0.1:587'", "a port goes in `port`"),
        ("host: 127.0.0.1, port: 465, tls: starttls", "port 465 does not work with `tls: starttls`"),
    ],
)
def test_check_refuses_an_address_that_cannot_work(tmp_path, keys, cause):
    config = tmp_path / "config.yaml"
    config.write_text(f"receivers: {{mail: {{email: {{to: {ANA}, from: {BO}, {keys}}}}}}}")
    done = hostwatch("check", "--config", config)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize("host", ["smtp://mail.test", "mail.test/", "mail.test 587", "", "[::1]:25", "a..b"])
def test_a_host_is_only_a_name_or_an_address(host):
    with pytest.raises(ValueError, match="host must be"):
        EmailReceiver(ANA, BO, host)


def test_the_port_chooses_the_kind_of_tls():
    chosen = [EmailReceiver(ANA, BO, "::1", port).encryption for port in (None, 465, 587, 2525)]
    assert chosen == ["starttls", "implicit", "starttls", "starttls"]
