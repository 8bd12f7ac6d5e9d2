"""Stream-map expressions whose values must equal Python's, and the documents that they read."""

import re
from collections.abc import Iterator
from datetime import datetime
from random import Random

from bson import Decimal128, Int64

from support.values import numbered

CONFIG = {"salt": "pepper", "limit": 30, "names": {"NO": "Norway"}, "admins": ["ann", "root"], "rate": 0.25}

PEOPLE = numbered(
    {
        "name": "ann o'neil-SMITH",
        "email": "Ann.Lee@Example.com",
        "age": 21,
        "price": 2.675,
        "big": Int64(2**53 + 1),
        "active": True,
        "note": None,
        "digits": "0042",
        "at": datetime(2024, 1, 2, 3, 4, 5, 678000),
        "exact": Decimal128("1.50"),
        "blob": b"plain bytes",
        "uuid": "6f1c0b4e-8f5a-4c1d-9b2e-3a7d5e9f0c11",
        "tags": ["b", "a", "b"],
        "address": {"city": "Oslo", "country": "NO", "geo": {"lat": 59.9}},
        "lines": [{"sku": "x", "count": 2}, {"sku": "y", "count": 0}],
        "payload": '{"a": [1, 2.5, null], "b": "é"}',
        "first-name": "Ann",
    },
    {
        "name": '  Émile "Zoë" 😀\tß\n',
        "email": "zoe@mail.test.org",
        "age": -47,
        "price": -1e-7,
        "big": Int64(-5),
        "active": False,
        "note": "call",
        "digits": "-17",
        "at": datetime(1999, 12, 31, 23, 59, 59),
        "exact": Decimal128("-1E+3"),
        "blob": "é".encode(),
        "uuid": "not a uuid",
        "tags": ["z"],
        "address": {"city": "Köln", "country": "DE", "geo": {"lat": 50.0}},
        "lines": [{"sku": "z", "count": 9}],
        "payload": '{"a": [], "b": "\\ud83d\\ude00"}',
        "first-name": "Zoë",
        "nickname": "zo",
    },
)


def _lines(text: str) -> list[str]:
    """One expression a line. `$name` is short for `document["name"]`."""
    return [re.sub(r"\$(\w+)", r'document["\1"]', line.strip()) for line in text.strip().splitlines()]


# The SDK evaluates all of these.
SHARED = [
    *_lines(
        r"""
        'constant'
        "double" ' and joined'
        r'\d' + '\x41\u00e9\n'
        42
        0xff + 0b11 + 1_000
        1.5e3
        True
        None
        object_id
        record['object_id']
        _['object_id']
        _.object_id
        record.get('object_id')
        record.get('absent', 'fallback')
        'document' in record
        namespace['collection']
        __stream_name__
        __original_stream_name__
        config['salt']
        config.salt
        config.get('absent', 5)
        config['names'].get($address['country'], 'elsewhere')
        config['rate'] * $age
        $email.split('.')[0].lower() in config['admins']
        $_id
        $at
        $exact
        $big
        $tags
        $address
        $note
        document['first-name']
        document.address.geo.lat
        $lines[-1]['sku']
        document.get('nickname')
        document.get('nickname', $name)
        document.get('absent', {}).get('deeper')
        $age + 1
        $age - $price
        $age * 3
        $age / 4
        $age // 4
        $age % 4
        $age % -4
        $age // -4
        $age ** 2
        $age ** -1
        $price // 0.5
        $price % 0.5
        -$age
        +$price
        ~$age
        $age & 12
        $age | 12
        $age ^ 12
        $age << 3
        $age >> 2
        $active + 1
        $active & True
        str($big * $big * $big)
        $big == float($big)
        (1 + 2) * 3 - 4 / 8
        $age == 21
        $age != 21.0
        $age < config['limit']
        0 <= $age < 65
        $age >= 21 > 3
        $name > 'a'
        $age == '21'
        $note is None
        $note is not None
        $active is True
        'a' in $tags
        'a' not in $tags
        '@Ex' in $email
        'nickname' in document
        $age in (21, 22)
        $address['country'] in {'NO', 'SE'}
        $tags == ['z']
        $tags < ['b', 'b']
        $address['geo'] == {'lat': 50}
        {1, 2} <= {2, 1, 3}
        not $active
        $note or 'none'
        $note and $note.upper()
        $active and $age > 18 or $note == 'call'
        'adult' if $age >= 18 else 'minor'
        1 if $age > 50 else 2 if $age > 0 else 3
        $email[0]
        $name[-3]
        $email[:3]
        $email[-4:]
        $name[2:-2:3]
        $name[::-1]
        $email[100:]
        $tags[1:]
        $email[:2] + '*' * 5
        $tags + ['extra']
        $tags * 2
        [$age, $name, None]
        ($age, 'x')
        [*$tags, 0]
        {'n': $age, 'nested': {'tags': $tags}, 1: None}
        {**$address, 'city': None}
        $address | {'zip': 1}
        dict($address, city='x')
        dict([('a', 1), ('a', 2)])
        list($email[:3])
        tuple($tags)
        set($tags) == {'a', 'b'}
        list(set($tags) & {'a', 'z'})
        list(set($tags) - {'b'})
        [tag.upper() for tag in $tags]
        [line['sku'] for line in $lines if line['count'] > 0]
        [a + b for a in $tags for b in 'xy' if a != 'a']
        [[tag for tag in tag] for tag in $tags]
        {key: value for key, value in $address.items() if key != 'geo'}
        {line['sku']: line['count'] for line in $lines}
        ','.join(tag for tag in $tags)
        list($address.keys())
        list($address['geo'].values())
        $address.copy()
        $tags.count('b')
        $tags.index($tags[-1])
        $email.lower()
        $name.upper()
        $name.title()
        $name.capitalize()
        $name.swapcase()
        $name.casefold()
        $name.strip()
        $name.lstrip()
        $email.rstrip('gromc.')
        $email.removeprefix('Ann.').removesuffix('.org')
        $email.split('@')[-1]
        $name.split()
        $name.split(None, 1)
        $name.rsplit(maxsplit=1)
        $email.split('.', 1)
        $email.rsplit('.', 1)
        $name.splitlines()
        $email.partition('@')
        $email.rpartition('#')
        $email.replace('.', '_')
        $email.replace('e', '', 1)
        $email.endswith('@Example.com')
        $email.startswith(('x', 'zoe'))
        $name.find('😀')
        $email.rfind('.')
        $email.index('@')
        $email.count('.')
        $digits.zfill(6)
        $digits.rjust(6, '*') + $digits.ljust(6)
        [$digits.isdigit(), $digits.isdecimal(), $digits.isnumeric(), $digits.isalnum()]
        [$email.islower(), $email.isupper(), $name.isascii(), $name[:2].isspace(), $name[:2].isalpha()]
        $name.encode().hex()
        $blob.decode('utf-8')
        md5($email)
        md5(config['salt'] + $email)
        sha256($name)
        md5(str($_id))
        int(md5($email), 16) % 100
        int(sha256($email)[:8], 16)
        str(int(sha256($email), 16) // 7)
        int($digits)
        int($price)
        int($active)
        int(' 1_000 ')
        float($digits)
        float($age)
        float('1e-3')
        float(str($exact))
        float($exact.to_decimal())
        $price.is_integer()
        bool($note)
        bool($tags)
        bool({})
        str($age)
        str($price)
        str($price * 1e22)
        str(0.1 + 0.2)
        str(float('inf')) + str(float('nan'))
        str($active)
        str($note)
        str($_id)
        str($at)
        str($exact)
        str($blob)
        str(($age,))
        str(document)
        f'{$name} <{$email}>'
        f'{$name}{{}}'
        f'{$age:05d}|{$age:+}|{$age:#x}|{$big:,}'
        f'{$price:.2f}|{$price:10.3e}|{$price:.1%}|{$price:g}'
        f'{$email:*^25}|{$email:.3}|{$digits:>{config["limit"]}}'
        f'{$at:%Y/%m}|{$at}|{$tags}|{$note}'
        '%s is %d' % ($name, $age)
        '%05.1f%%' % $price
        '%(city)-6s|%(country)r' % $address
        json.dumps($address)
        json.dumps($name)
        json.dumps($name, ensure_ascii=False)
        json.dumps([$price, $note, $active, 1e16, float('nan'), {}])
        json.dumps($lines, sort_keys=True, separators=(',', ':'))
        json.dumps({'lines': $lines, 'none': []}, indent=2)
        json.dumps(document['at'], default=str)
        json.loads($payload)
        json.loads($payload)['b']
        check_uuid($uuid)
        check_uuid($uuid, version=1)
        check_uuid($age)
        check_uuid(uuid4(), 4)
        0 <= rand() < 1
        randint(3) in [0, 1, 2]
        $at.isoformat()
        $at.isoformat(' ', 'milliseconds')
        $at.isoformat(timespec='minutes')
        $at.date()
        $at.time().isoformat()
        $at.strftime('%Y-%m-%d %H:%M:%S.%f%z')
        $at.strftime('%a %A %b %B %j %y %I%p %U %W %w %-d %%')
        [$at.year, $at.month, $at.day, $at.hour, $at.minute, $at.second, $at.microsecond, $at.tzinfo]
        [$at.weekday(), $at.isoweekday(), $at.toordinal(), $at.isocalendar()[1]]
        $at.replace(day=1, hour=0, microsecond=0)
        $at.replace(tzinfo=datetime.timezone.utc).isoformat()
        $at.replace(tzinfo=datetime.timezone.utc).timestamp()
        $at + datetime.timedelta(days=30, hours=1.5)
        $at - datetime.timedelta(weeks=1, milliseconds=2)
        $at.date() - datetime.timedelta(hours=25)
        $at > datetime.datetime(2020, 1, 1)
        $at.date() == datetime.date(2024, 1, 2)
        ($at - datetime.datetime(2020, 1, 1)).days
        ($at - datetime.datetime(2020, 1, 1)).total_seconds()
        ($at - datetime.datetime(2020, 1, 1)) // datetime.timedelta(hours=1)
        str($at - datetime.datetime(2020, 1, 1))
        str([datetime.timedelta(minutes=$age) * 2, datetime.timedelta(1) / 7, $at.date(), $at.time()])
        $_id.generation_time.isoformat()
        $_id.generation_time.astimezone(datetime.timezone(datetime.timedelta(hours=-3.5))).strftime('%c %z %Z')
        datetime.datetime.now() > $at
        datetime.datetime.utcnow().year >= 2024
        datetime.datetime.now(datetime.timezone.utc) > $_id.generation_time
        datetime.date.today() > $at.date()
        datetime.datetime.utcfromtimestamp(1700000000.25)
        datetime.datetime.fromtimestamp($age, tz=datetime.timezone.utc).isoformat()
        datetime.datetime.combine($at.date(), datetime.time(12, 30))
        datetime.datetime.strftime($at, '%d.%m.%Y')
        datetime.datetime.strptime('20240229', '%Y%m%d')
        datetime.datetime.strptime('3/7/24 1:05 PM', '%m/%d/%y %I:%M %p')
        datetime.datetime.strptime('Mar 2021 17', '%b %Y %H')
        datetime.datetime.strptime('2024-02-29T01:02:03.45+0530', '%Y-%m-%dT%H:%M:%S.%f%z').isoformat()
        datetime.datetime.fromisoformat('2024-02-29 01:02')
        datetime.datetime.fromisoformat('2024-02-29T01:02:03.000004Z').isoformat()
        datetime.datetime.fromisoformat($at.isoformat()) == $at
        datetime.date.fromisoformat('2024-02-29')
        '@' in fake.email()
        5 <= fake.random_int(min=5, max=6) <= 6
        (fake.seed_instance($email) or fake.name()) == (fake.seed_instance($email) or fake.name())
        """
    ),
    '(document["age"] > 0  # a comment\n  and document["active"])',
]

# The SDK refuses these, so Python itself is the judge.
BEYOND_THE_SDK = _lines(
    r"""
    f'{$name!r}'
    [len($name), len($tags), len(document), len($blob)]
    [round($price), round($price, 2), round(2.5), round(-0.5), round($age, -1), round(25, -1), round(1250.0, -2)]
    [abs($age), abs($price)]
    [min($age, 0), max($tags), min([], default=None), max($price, 1, 2)]
    sum(line['count'] for line in $lines)
    [any(line['count'] > 5 for line in $lines), all($tags), all([])]
    next((line['sku'] for line in $lines if line['count'] > 5), None)
    [sorted($tags), sorted([2, 1.0, 1, True], reverse=True), sorted($address), sorted({tag for tag in $tags})]
    [list(reversed($tags)), list(enumerate($tags, 1)), list(zip($tags, 'xy')), list(range(10, 0, -3)), list(range(2))]
    [isinstance($note, str), isinstance($age, (int, float)), isinstance($tags, list), isinstance($at, datetime.date)]
    [repr($name), repr($at), format($price, '08.2f')]
    """
)


def generated(seed: int) -> Iterator[str]:
    """Endless arithmetic, formats, slices and splits on awkward operands. Python refuses some of them."""
    rng = Random(seed)

    def number() -> str:
        integer = rng.choice((0, 1, -1, 7, -12, 1234567, 2**63 - 1, rng.randint(-999, 999)))
        real = rng.choice((-0.0, 0.5, -2.5, 1e16, 1e-5, 99999.95, rng.uniform(-9, 9) * 10 ** rng.randint(-8, 18)))
        return f"({rng.choice((integer, real))!r})"

    def some(*choices: object) -> str:
        return str(rng.choice(("", rng.choice(choices))))

    while True:
        text = repr("".join(rng.choices("ab é😀,'\" \n", k=rng.randrange(9))))
        yield f"{number()} {rng.choice(('+', '-', '*', '/', '//', '%', '<', '==', '&', '^'))} {number()}"
        yield f"round({number()}, {rng.randint(-2, 6)})"
        spec = some("<", "*^", "=", "0>") + some(*"+- ") + some(0) + some(1, 8, 13) + some(*",_") + some(".0", ".3")
        yield f"format({number()}, '{spec}{some(*'dxXbeEfgG%')}')"
        yield f"'%{some(*'-+0 ')}{some(9)}{rng.choice(('d', 's', 'x', 'f', '.2f', '.0e', 'g', '.2s'))}' % {number()}"
        yield f"{text}[{some(*range(-9, 9))}:{some(*range(-9, 9))}:{some(-2, -1, 2)}]"
        yield f"{text}.{rng.choice(('split', 'rsplit'))}({rng.choice((None, ',', ' ', 'ab'))!r}, {rng.randint(-1, 2)})"
