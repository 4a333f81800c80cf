"""Model-written phrases from which reviews are composed. The two sets share no phrase."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Topic:
    """Singular subjects, and predicates that fit any of them."""

    subjects: list[str]
    praise: list[str]
    blame: list[str]


@dataclass(frozen=True)
class Phrases:
    openers: list[str]
    contrasts: list[str]
    topics: list[Topic]


def _split(text: str) -> list[str]:
    return [" ".join(phrase.split()) for phrase in text.split("|")]


def _topic(subjects: str, praise: str, blame: str) -> Topic:
    return Topic(_split(subjects), _split(praise), _split(blame))


CALIBRATION = Phrases(
    openers=_split(
        """frankly | to my surprise | after three weeks | for the money | according to my sister |
        on a second try | if you ask me | whatever the adverts claim | by Sunday evening |
        compared with last year | as far as we could tell | from the very beginning | oddly enough |
        speaking as a beginner | despite the rumours | in hindsight | nine times out of ten |
        even on a rainy Tuesday | judging by the crowd | when all is said and done | above all |
        as my neighbour warned me | with two toddlers in tow | since the 2019 relaunch"""
    ),
    contrasts=_split("but | although | yet | even though | whereas"),
    topics=[
        _topic(
            """the film | this thriller | the screenplay | her directing debut | the final act |
            the animated sequel | this wartime romance | the documentary | the opening chase |
            his low-budget western | the courtroom scene | this remake""",
            """finds real tenderness in ordinary lives | had the whole cinema roaring with laughter
            | builds suspense with wonderful patience | looks gorgeous in every frame |
            gives a gifted cast room to shine | earns its tears honestly | is witty, brisk and wise
            | deserves every award it can carry | turns a familiar legend into something fresh |
            trusts the audience to think | glows with warmth and mischief |
            is a triumph of imagination over budget | stayed in my heart for days""",
            """drowns in noisy special effects | wastes two fine actors on wooden dialogue |
            limps toward a twist everyone has guessed | mistakes cruelty for depth |
            feels an hour too long | is a shapeless, sentimental mess | put my father to sleep |
            recycles jokes that were stale decades ago | has no idea what it wants to say |
            was apparently edited with garden shears | never produces a single scare |
            insults the people it pretends to honour | is pompous and painfully dull""",
        ),
        _topic(
            """the lamb stew | our starter | the tasting menu | the mushroom risotto | the curry |
            their grilled salmon | the lunch special | my noodle soup | the vegetarian pie""",
            """balances garlic, lemon and smoke beautifully | arrived hot and fragrant |
            is generous enough for two hungry adults | beats anything we ate in Naples |
            was seasoned to perfection | makes lovely use of local herbs | is a delicious bargain |
            reminded me happily of my grandmother's kitchen | justifies the drive across town""",
            """came out cold and swimming in grease | tasted mostly of salt and tin |
            took ninety minutes to appear | left both of us sick overnight | is bland and rubbery |
            costs a fortune for three mouthfuls | had obviously been frozen twice |
            was burnt outside and raw within | went straight back to a sulking chef""",
        ),
        _topic(
            """this laptop | the camera | my new phone | the wireless speaker | the printer |
            the cheaper tablet | this fitness watch | the router | the vacuum cleaner""",
            """runs silently and never gets warm | survived a fall onto concrete |
            took five easy minutes to set up | feels solid and carefully engineered |
            outperforms rivals at double the price | comes with clear, friendly instructions |
            has been utterly reliable at the office | uses impressively little power |
            is the smartest purchase I have made""",
            """died one day after the warranty expired | drops its connection constantly |
            is made of flimsy, creaking plastic | demands an account for no reason |
            overheats and smells of melting glue | got slower with each software update |
            was shipped without the promised cable | emits an unbearable whine |
            is useless junk that I returned for a refund""",
        ),
        _topic(
            """the novel | this biography | the second chapter | her memoir | the translation |
            his history of the empire | the title story | this slim mystery""",
            """is written in clean, luminous prose | makes difficult politics thrilling |
            kept me reading until dawn | rests on meticulous research | brims with curiosity |
            paints a moving portrait of exile | treats even its villains with compassion |
            belongs on every student's shelf | captures childhood exactly""",
            """buries one idea under six hundred pages | is riddled with factual errors |
            reads like a tax manual | abandons its only interesting character |
            lectures when it ought to entertain | piles cliche upon cliche |
            confuses gossip with evidence | ends in an absurd coincidence | bored me rigid""",
        ),
        _topic(
            """the hotel | our cabin | the seaside apartment | this family guesthouse |
            the suite on the top floor | the mountain lodge | the airport hostel""",
            """offers a magnificent view of the harbour | was spotless and peaceful |
            is run by kind, attentive people | has the most comfortable beds imaginable |
            made our anniversary unforgettable | sits a pleasant stroll from the museum |
            welcomed us with flowers and fresh coffee | exceeded all our hopes""",
            """reeked of damp carpet and cigarettes | looks nothing like the photographs |
            shakes whenever a freight train passes | had no heating in January |
            was crawling with insects | ruined an expensive holiday |
            is managed by a rude and dishonest owner | badly needs a plumber""",
        ),
        _topic(
            """the album | their live set | the closing ballad | this jazz recording |
            the new symphony | the guitar solo | her latest single""",
            """bursts with joyful energy | reveals more on each listen | sounds rich and intimate |
            shows an artist at the peak of her powers | got the entire hall dancing |
            blends folk and soul with effortless grace | is simply breathtaking""",
            """plods along without a melody | is smothered by muddy production |
            copies better bands shamelessly | gave me a pounding headache | lacks any spark |
            sounds tired, cynical and out of tune | is instantly forgettable""",
        ),
    ],
)

HELDOUT = Phrases(
    openers=_split(
        """to be fair | in my experience | looking back | much as I expected | on balance |
        as a colleague pointed out | a month later | for what it is worth | strangely |
        going by our visit in June | unlike the previous one | at least this winter"""
    ),
    contrasts=_split("though | and still | except that | while"),
    topics=[
        _topic(
            """the movie | this crime drama | the pilot episode | the stage musical | the finale |
            that space adventure | the comedy | the director's cut""",
            """grips from the first shot | handles grief with rare delicacy | is enormous fun |
            boasts a superb leading performance | charmed children and parents alike |
            delivers a clever, satisfying payoff | crackles with sharp conversation |
            ranks among the best of the season""",
            """collapses under a ridiculous plot | drags through endless flashbacks |
            squanders a promising premise | is as lifeless as a shop dummy |
            made half the row walk out | relies on cheap shocks | feels smug and hollow |
            leaves its stars looking embarrassed""",
        ),
        _topic(
            """the chocolate cake | this sourdough loaf | the apple tart | our breakfast |
            the cheese pastry | their pizza""",
            """melts delightfully on the tongue | was baked with evident love |
            is well worth the queue | smells heavenly | has a marvellous golden crust |
            won over the fussiest guest at our table""",
            """was dry as cardboard | had a hair in it | is sickly and overpriced |
            ended up in the bin | showed spots of mould | left a nasty chemical aftertaste""",
        ),
        _topic(
            """the bicycle | this tent | my backpack | the folding stroller | the lawn mower |
            that office chair""",
            """is light, sturdy and handsome | coped brilliantly with a rough summer |
            packs away neatly in seconds | still works like new | offers excellent value |
            has made daily life so much easier""",
            """fell apart within a fortnight | rusts at the first hint of drizzle |
            hurts my shoulders | turned up with bolts missing | is dangerously unstable |
            was a regrettable waste of savings""",
        ),
        _topic(
            """the game | this puzzle app | the online course | the tutorial | the expansion |
            the language trainer""",
            """rewards experiment at every turn | explains hard things elegantly |
            is polished and absorbing | gave me real confidence | respects your time |
            keeps springing pleasant surprises""",
            """crashes and erases your progress | nags for payment every few screens |
            is tedious and repetitive | hides basic options in baffling menus |
            was plainly released unfinished | taught me nothing whatsoever""",
        ),
    ],
)
