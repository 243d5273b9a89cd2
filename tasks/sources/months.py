"""The names of the months, in full or cut short."""

LANGUAGES = {
    "English": "january february march april may june july august september october november december",
    "Dutch": "januari februari maart april mei juni juli augustus september oktober november december",
    "French": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "German": "januar februar märz april mai juni juli august september oktober november dezember",
    "Italian": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "Portuguese": "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "Spanish": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
}
_NUMBERS = {name: number for names in LANGUAGES.values() for number, name in enumerate(names.split(), 1)}
_NUMBERS |= {"jänner": 1, "mrz": 3, "mrt": 3}
_SHORTEST = 3


def in_english(word: str) -> str:
    """The three letters that strptime knows, if the word can be only one month. Otherwise the word as it is."""
    numbers = {number for name, number in _NUMBERS.items() if name.startswith(word.lower())}
    if len(word) < _SHORTEST or len(numbers) != 1:
        return word
    return LANGUAGES["English"].split()[numbers.pop() - 1][:_SHORTEST]
